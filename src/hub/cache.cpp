#include "hub/cache.h"

#include <openssl/evp.h>
#include <algorithm>
#include <memory>
#include <random>
#include <vector>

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

bool is_hash_etag(std::string_view etag) { return is_hex(etag, 64) || is_hex(etag, 40); }

bool matches_etag(const File& file, std::string_view etag) {
  const auto check = [&](int result) {
    if (result != 1) fail_file(file.path(), "OpenSSL cannot hash it; check its configuration");
  };
  const uint64_t size = file.size();
  const bool is_git = etag.size() == 40;
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(hash ? EVP_DigestInit_ex(hash.get(), is_git ? EVP_sha1() : EVP_sha256(), nullptr) : 0);
  if (is_git) {
    const std::string prefix = fmt::format("blob {}", size);
    check(EVP_DigestUpdate(hash.get(), prefix.c_str(), prefix.size() + 1));  // with its NUL
  }
  std::vector<char> buffer(1 << 19);
  for (uint64_t offset = 0; offset < size; offset += buffer.size()) {
    const size_t piece = std::min<uint64_t>(buffer.size(), size - offset);
    file.read(offset, buffer.data(), piece);
    check(EVP_DigestUpdate(hash.get(), buffer.data(), piece));
  }
  std::vector<unsigned char> digest(etag.size() / 2);
  check(EVP_DigestFinal_ex(hash.get(), digest.data(), nullptr));
  return fmt::format("{:02x}", fmt::join(digest, "")) == etag;
}

}  // namespace bitpress
