#include "io/output.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress {
namespace {

fs::path resolved(const fs::path& path) {
  const fs::path whole = fs::weakly_canonical(fs::absolute(path));
  return whole.has_filename() ? whole : whole.parent_path();
}

bool lies_in(const fs::path& inner, const fs::path& outer) {
  return std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

bool is_taken(const fs::path& path) {
  return fs::exists(path) && !(fs::is_directory(path) && fs::is_empty(path));
}

// The source's files may be links into the folder that --overwrite would remove.
bool links_into(const fs::path& source, const fs::path& folder) {
  if (!fs::is_directory(source) || !fs::exists(folder)) return false;
  const fs::recursive_directory_iterator entries(source,
                                                 fs::directory_options::skip_permission_denied);
  return std::any_of(fs::begin(entries), fs::end(entries), [&](const fs::directory_entry& entry) {
    return entry.is_symlink() && lies_in(resolved(entry.path()), folder);
  });
}

bool swap_names([[maybe_unused]] const fs::path& a, [[maybe_unused]] const fs::path& b) {
#ifdef RENAME_EXCHANGE
  return renameat2(AT_FDCWD, a.c_str(), AT_FDCWD, b.c_str(), RENAME_EXCHANGE) == 0;
#else
  return false;
#endif
}

void sync_folder(const fs::path& folder) { File(folder, File::Mode::Read).sync(); }

}  // namespace

Output::Output(const fs::path& target, const fs::path& source, bool overwrite)
    : overwrite_(overwrite) {
  if (target.empty()) fail_usage("the output's name is empty; name a folder with -o");
  target_ = resolved(target);
  partial_ = target_.string() + ".partial";
  const fs::path input = resolved(source);
  const fs::path entry = resolved(fs::absolute(source).parent_path());  // the source may be a link
  if (input == target_) {
    fail_file(target, "is the source, which is never written; name another output folder");
  }
  for (const fs::path& folder : {target_, partial_}) {
    if (lies_in(input, folder) || lies_in(entry, folder) || lies_in(folder, input) ||
        links_into(input, folder)) {
      fail_file(target, "overlaps the source {}, which is never written; name a folder beside it",
                source.string());
    }
  }
  if (lies_in(fs::current_path(), target_)) {
    fail_file(target, "holds the current folder, so it cannot be replaced; name a new folder");
  }
  if (is_taken(target_) && !overwrite) {
    fail_file(target, "already exists; add --overwrite to replace it, or name another folder");
  }
  if (fs::is_symlink(partial_) || (fs::exists(partial_) && !fs::is_directory(partial_))) {
    fail_file(partial_, "is in the way of the work folder; move it, or name another output");
  }
}

void Output::check_space(uint64_t bytes) const {
  fs::path existing = target_.parent_path();
  while (!fs::exists(existing)) existing = existing.parent_path();
  std::error_code unknown;
  uint64_t free = fs::space(existing, unknown).available;
  if (unknown) return;
  if (fs::is_directory(partial_)) {
    for (const auto& entry : fs::recursive_directory_iterator(partial_, unknown)) {
      const uint64_t size = entry.file_size(unknown);
      if (!unknown) free += size;
    }
  }
  if (free < bytes) {
    fail_file(target_, "needs {}, but the disk has {} free; make room or write elsewhere",
              format_bytes(bytes), format_bytes(free));
  }
}

void Output::open() {
  std::error_code error;
  if (!fs::exists(partial_, error)) fs::remove(seal_file(), error);
  fs::create_directories(partial_, error);
  if (error) {
    fail_file(partial_, "cannot create this folder: {}; choose another output", error.message());
  }
  if (!lock_.emplace(partial_, File::Mode::Read).lock(false)) {
    fail_file(partial_, "another run is writing here; wait for it, or name another output");
  }
  if (fs::exists(journal()) || fs::exists(seal_file())) return;
  if (!fs::is_empty(partial_)) {
    fail_file(partial_,
              "is the work folder's name, but holds {}, which bitpress did not put there; move it, "
              "or name another output",
              fs::directory_iterator(partial_)->path().filename().string());
  }
  const File claim(journal(), File::Mode::Write);
}

void Output::clear() const {
  if (!fs::is_regular_file(journal())) fs::remove_all(journal());
  File(journal(), File::Mode::Write).truncate(0);
  fs::remove(seal_file());
  for (const auto& entry : fs::directory_iterator(partial_)) {
    if (entry.path() != journal()) fs::remove_all(entry.path());
  }
}

fs::path Output::set_aside() {
  fs::path aside;
  for (int i = 1; aside.empty() || fs::exists(aside); ++i)
    aside = fmt::format("{}.{}", partial_.string(), i);
  fs::rename(partial_, aside);
  open();
  return aside;
}

// After a swap the old output has the work folder's name, but not its inode.
std::string Output::seal_text(const std::string& job) const {
  struct stat status {};
  return stat(partial_.c_str(), &status) == 0 ? fmt::format("{} {}\n", job, status.st_ino) : "";
}

void Output::seal(const std::string& job) const { write_file(seal_file(), seal_text(job)); }

bool Output::is_sealed(const std::string& job) const {
  return fs::exists(seal_file()) && read_file(seal_file()) == seal_text(job);
}

void Output::discard() const {
  std::error_code ignored;
  fs::remove_all(partial_, ignored);
}

void Output::publish() const {
  fs::remove_all(scratch());
  fs::remove(journal());
  for (const auto& entry : fs::recursive_directory_iterator(partial_)) {
    if (entry.is_directory()) sync_folder(entry.path());
  }
  sync_folder(partial_);

  if (!is_taken(target_)) {
    fs::rename(partial_, target_);
    sync_folder(target_.parent_path());
    fs::remove(seal_file());
    return;
  }
  if (!overwrite_) fail_file(target_, "appeared while the work ran; add --overwrite to replace it");
  // The old output is about to take the work folder's name, where no other run may start yet.
  std::optional<File> old_lock;
  if (fs::is_directory(target_)) old_lock.emplace(target_, File::Mode::Read).lock(false);

  fs::path old = partial_;
  if (!swap_names(partial_, target_)) {
    old = target_.string() + ".replaced";
    fs::rename(target_, old);
    fs::rename(partial_, target_);
  }
  sync_folder(target_.parent_path());
  fs::remove_all(old);
  fs::remove(seal_file());
}

}  // namespace bitpress
