#include "hub/cache.h"

#include <random>

#include "base/error.h"
#include "base/strings.h"
#include "hub/names.h"

namespace bitpress {
namespace {

std::string note_at(const fs::path& path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent) ? std::string(trim(read_file(path))) : "";
}

// Has `make` write a file beside `path` and renames it, so that no reader sees it half made.
template <class Make>
void replace(const fs::path& path, Make make) {
  fs::create_directories(path.parent_path());
  const fs::path draft = path.parent_path() / fmt::format(".{:08x}.tmp", std::random_device()());
  make(draft);
  fs::rename(draft, path);
}

void write_note(const fs::path& path, const std::string& text) {
  if (note_at(path) == text) return;  // the cache may be read-only
  replace(path, [&](const fs::path& draft) { write_file(draft, text); });
}

}  // namespace

HubCache::HubCache(const Path& root, const std::string& repo) {
  const std::string name = fmt::format("models--{}", fmt::join(split(repo, '/'), "--"));
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

std::optional<std::string> HubCache::commit_of(const std::string& revision) const {
  std::string commit = is_commit(revision) ? revision : note_at(folder_ / "refs" / revision);
  if (!is_commit(commit)) return std::nullopt;
  return commit;
}

void HubCache::set_commit(const std::string& revision, const std::string& commit) const {
  if (revision != commit) write_note(folder_ / "refs" / revision, commit);
}

std::vector<std::string> HubCache::files(const std::string& commit) const {
  const Path root = snapshot(commit);
  std::vector<std::string> names;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root, absent)) {
    if (entry.is_regular_file(absent)) names.push_back(entry.path().lexically_relative(root));
  }
  return names;
}

void HubCache::link(const std::string& commit, const std::string& name,
                    const std::string& etag) const {
  const Path path = snapshot(commit) / name;
  replace(path, [&](const Path& draft) {
    std::error_code unsupported;
    fs::create_symlink(blob(etag).lexically_relative(path.parent_path()), draft, unsupported);
    if (unsupported) fs::copy_file(blob(etag), draft);
  });
}

File HubCache::prepare_blob(const std::string& etag) const {
  fs::create_directories(folder_ / "blobs");
  fs::create_directories(locks_);
  File lock(locks_ / (etag + ".lock"), File::Mode::Write);
  std::error_code not_ours;  // a group may share the cache
  fs::permissions(lock.path(), fs::perms::group_write, fs::perm_options::add, not_ours);
  return lock;
}

std::string HubCache::head(const std::string& commit, const std::string& name) const {
  const Path path = folder_ / ".heads" / commit / (name + ".head");
  return fs::exists(path) ? read_file(path) : "";
}

void HubCache::set_head(const std::string& commit, const std::string& name,
                        std::string_view head) const {
  replace(folder_ / ".heads" / commit / (name + ".head"),
          [&](const Path& draft) { write_file(draft, head); });
}

bool HubCache::was_refused(const std::string& commit, const std::string& name,
                           const std::string& endpoint) const {
  return note_at(folder_ / ".refused" / commit / name) == endpoint;
}

void HubCache::mark_refused(const std::string& commit, const std::string& name,
                            const std::string& endpoint) const {
  write_note(folder_ / ".refused" / commit / name, endpoint);
}

}  // namespace bitpress
