#include "containers/output.h"

#include <algorithm>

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

// The first of NAME, NAME.1, NAME.2 and so on that nothing has, from `number` on.
fs::path free_name(const std::string& name, int number = 0) {
  const fs::path path = number == 0 ? name : fmt::format("{}.{}", name, number);
  return fs::exists(fs::symlink_status(path)) ? free_name(name, number + 1) : path;
}

// An old output that is a plain file is kept under the name `kept` itself.
std::vector<std::string> paths_in(const fs::path& kept, std::vector<std::string> names) {
  for (std::string& name : names) name = (name.empty() ? kept : kept / name).string();
  return names;
}

void sync_folder(const fs::path& folder) { File(folder, File::Mode::Read).sync(); }

}  // namespace

Output::Output(const fs::path& target, const fs::path& source, bool overwrite, Kind kind)
    : overwrite_(overwrite), is_file_(kind == Kind::GgufFile) {
  const std::string_view noun = is_file_ ? "file" : "folder";
  if (target.empty()) fail_usage("the output's name is empty; name a folder with -o");
  target_ = resolved(target);
  work_ = partial_ = target_.string() + ".partial";
  const fs::path input = resolved(source);
  const fs::path entry = resolved(fs::absolute(source).parent_path());  // the source may be a link
  if (input == target_) {
    fail_file(target, "is the source, which is never written; name another output {}", noun);
  }
  for (const fs::path& folder : {target_, partial_}) {
    if (lies_in(input, folder) || lies_in(entry, folder) ||
        (lies_in(folder, input) && !(is_file_ && fs::is_directory(input))) ||
        links_into(input, folder)) {
      fail_file(target, "overlaps the source {}, which is never written; name a {} beside it",
                source.string(), noun);
    }
    if (is_mount_point(folder)) {
      fail_file(
          folder,
          "is a mount point, which a finished {0} cannot replace; name a {0} "
          "inside {1}, such as -o {2}",
          noun, fs::is_directory(folder) ? "it" : "a mounted folder",
          ((fs::is_directory(folder) ? folder : "FOLDER") / (is_file_ ? "model.gguf" : "model"))
              .string());
    }
  }
  if (lies_in(fs::current_path(), target_)) {
    fail_file(target, "holds the current folder, so it cannot be replaced; name a new {}", noun);
  }
  if (is_taken(target_) && !overwrite) {
    fail_file(target, "already exists; add --overwrite to replace it, or name another {}", noun);
  }
  if (fs::is_symlink(partial_) ||
      (fs::exists(partial_) && !fs::is_directory(partial_) && !fs::exists(seal_file()))) {
    fail_file(partial_, "is in the way of the work folder; move it, or name another output");
  }
}

fs::path Output::kept_name() const { return free_name(target_.string() + ".kept"); }

std::vector<std::string> Output::would_keep(const NewFiles& fresh) const {
  if (is_file_) return paths_in(kept_name(), std::vector<std::string>(is_kept_whole() ? 1 : 0));
  return paths_in(kept_name(), entries_besides(target_, checkpoint_files(target_, fresh)));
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
  if (!fs::exists(partial_, error)) {
    fs::remove(seal_file(), error);
    fs::create_directories(partial_, error);
  }
  if (error) {
    fail_file(partial_, "cannot create this folder: {}; choose another output", error.message());
  }
  if (!lock_.emplace(partial_, File::Mode::Read).lock(false)) {
    fail_file(partial_, "another run is writing here; wait for it, or name another output");
  }
  require_own_folder();
  work_ = lock_->pinned_path();
  if (fs::exists(seal_file())) {
    const std::string seal = read_file(seal_file());
    const size_t list_at = seal.find('\n') + 1;
    if (seal.substr(0, list_at).ends_with(seal_line(""))) return;
    // A run was killed after the swap, so this is the old output.
    retire(partial_, parse_file_list(seal.substr(list_at)));
    return open();
  }
  if (fs::exists(journal())) return;
  if (!fs::is_empty(partial_)) {
    fail_file(partial_,
              "is the work folder's name, but holds {}, which bitpress did not put there; move it, "
              "or name another output",
              fs::directory_iterator(partial_)->path().filename().string());
  }
  const File claim(journal(), File::Mode::Write);
}

void Output::require_own_folder() const {
  if (lock_->is_at(partial_)) return;
  fail_file(partial_,
            "was removed or replaced while this run wrote to it, so nothing is published; "
            "run the same command again");
}

fs::path Output::name_of(const fs::path& file) const {
  for (const fs::path& folder : {work_, target_}) {
    if (file != folder && lies_in(file, folder)) return file.lexically_relative(folder);
  }
  return {};
}

void Output::clear() const {
  if (!fs::is_regular_file(journal())) fs::remove_all(journal());
  File(journal(), File::Mode::Write).truncate(0);
  unseal();
  for (const auto& entry : fs::directory_iterator(work_)) {
    if (entry.path() != journal()) fs::remove_all(entry.path());
  }
}

void Output::discard() const {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(work_, ignored)) {
    if (entry.path() != journal()) fs::remove_all(entry.path(), ignored);
  }
  fs::remove(journal(), ignored);
  if (lock_->is_at(partial_)) fs::remove(partial_, ignored);
}

fs::path Output::set_aside() {
  fs::path aside = free_name(partial_.string(), 1);
  require_own_folder();
  fs::rename(partial_, aside);
  open();
  return aside;
}

std::string Output::seal_line(const std::string& job) const {
  return fmt::format("{} {}\n", job, stamp_of(work_).identity());
}

void Output::seal(const std::string& job, const FileList& old_checkpoint) const {
  const fs::path draft = work_ / ".seal";
  write_file(draft, seal_line(job) + file_list_text(old_checkpoint));
  require_own_folder();
  fs::rename(draft, seal_file());
  sync_folder(target_.parent_path());
}

bool Output::is_sealed(const std::string& job) const {
  // A file that has left its work folder leaves only hidden entries there.
  const auto is_shown = [](const auto& entry) {
    return entry.path().filename().string()[0] != '.';
  };
  if (is_file_ && std::none_of(fs::directory_iterator(work_), {}, is_shown)) return false;
  return fs::exists(seal_file()) && read_file(seal_file()).starts_with(seal_line(job));
}

void Output::unseal() const {
  const File claim(journal(),
                   File::Mode::Write);  // without either, the folder is not known as ours
  require_own_folder();
  fs::remove(seal_file());
}

// What someone else put in the work folder is neither published nor deleted.
void Output::keep_strays(const std::set<std::string>& names) const {
  FileList planned;
  for (const std::string& name : names) {
    for (fs::path path = name; !path.empty(); path = path.parent_path()) planned[path.string()];
  }
  std::vector<std::string> strays = entries_besides(work_, planned);
  // NFS shows a deleted file under such a name until its last reader closes it.
  std::erase_if(strays, [](const std::string& name) { return name.starts_with(".nfs"); });
  if (strays.empty()) return;
  const fs::path kept = kept_name();
  for (const std::string& name : strays) {
    fs::create_directories((kept / name).parent_path());
    fs::rename(work_ / name, kept / name);
  }
  on_kept(paths_in(kept, strays));
}

void Output::retire(const fs::path& old, const FileList& checkpoint) const {
  const std::vector<std::string> rest = entries_besides(old, remove_listed(old, checkpoint));
  if (rest.empty()) {
    fs::remove(old);
    return;
  }
  const fs::path kept = kept_name();
  fs::rename(old, kept);
  sync_folder(target_.parent_path());
  on_kept(paths_in(kept, rest));
}

void Output::put_in_place(const FileList& old_checkpoint, const Check& check) const {
  const bool replaces = is_taken(target_);
  if (replaces && !overwrite_)
    fail_file(target_, "appeared while the work ran; add --overwrite to replace it");
  // The old output is about to take the work folder's name, where no other run may start yet.
  std::optional<File> old_lock;
  if (replaces && !fs::is_other(target_)) old_lock.emplace(target_, File::Mode::Read).lock(false);

  require_own_folder();
  const bool swapped = replaces && swap_names(partial_, target_);
  const fs::path old = swapped ? partial_ : free_name(target_.string() + ".replaced");
  if (replaces && !swapped) fs::rename(target_, old);
  bool renamed = false;
  try {
    if (!swapped) fs::rename(partial_, target_);
    renamed = !swapped;
    // A rename goes by name, so only now is it certain what was renamed.
    if (!lock_->is_at(target_)) throw LostFile(partial_, "was replaced");
    check(target_);
  } catch (...) {
    if (swapped) swap_names(partial_, target_);
    if (renamed) fs::rename(target_, partial_);
    if (replaces && !swapped) fs::rename(old, target_);
    throw;
  }
  sync_folder(target_.parent_path());
  if (replaces) retire(old, old_checkpoint);
}

void Output::publish(const std::string& job, const std::set<std::string>& names,
                     const Check& check) {
  check(work_);
  const FileList old_checkpoint = is_file_ ? FileList() : checkpoint_files(target_, {work_, names});
  seal(job, old_checkpoint);
  fs::remove_all(scratch());
  fs::remove(journal());
  keep_strays(names);
  for (const auto& entry : fs::recursive_directory_iterator(work_)) {
    if (entry.is_directory()) sync_folder(entry.path());
  }
  sync_folder(work_);
  is_file_ ? put_file_in_place(*names.begin(), check) : put_in_place(old_checkpoint, check);
  fs::remove(seal_file());
  if (std::error_code stays; is_file_ && lock_->is_at(partial_)) fs::remove(partial_, stays);
}

}  // namespace bitpress
