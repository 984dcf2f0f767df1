// The last step of an Output that is one GGUF file.

#include "base/error.h"
#include "base/rename.h"
#include "containers/gguf.h"
#include "containers/output.h"

namespace bitpress {

bool Output::is_kept_whole() const {
  return fs::exists(fs::symlink_status(target_)) && !starts_as_gguf(target_) &&
         !(fs::is_directory(target_) && fs::is_empty(target_));
}

// The file leaves the work folder by one rename, which also replaces an old GGUF file.
void Output::put_file_in_place(const std::string& name, const Check& check) {
  const fs::path file = work_ / name;
  const Stamp whole = stamp_of(file);
  check(work_);
  set_label(file, "");  // or it would pass for a part of the checkpoint in whose folder it lies

  const bool replaces = overwrite_ && starts_as_gguf(target_);
  const fs::path spare = scratch() / "old";
  std::error_code optional;  // some file systems have no links
  if (replaces) {
    fs::create_directory(scratch());
    fs::create_hard_link(target_, spare, optional);
  }
  require_own_folder();
  if (overwrite_ && is_kept_whole()) {
    const fs::path kept = kept_name();
    fs::rename(target_, kept);
    on_kept({kept.string()});
  } else if (fs::is_directory(target_)) {
    fs::remove(target_, optional);  // if it is empty
  }
  if (replaces) {
    fs::rename(file, target_);
  } else if (!rename_if_free(file, target_)) {
    fail_file(target_, "appeared while the work ran; add --overwrite to replace it");
  }

  // A rename goes by name, so only now is it certain what was renamed.
  Stamp placed = stamp_of(target_);
  placed.changed = whole.changed;
  if (placed != whole) {
    fs::rename(target_, file);
    if (replaces) fs::rename(spare, target_, optional);
    throw LostFile(file,
                   "was changed by another program, so nothing is published; stop that program, "
                   "and run the same command again");
  }
  is_file_placed_ = true;
  File(target_.parent_path(), File::Mode::Read).sync();
  fs::remove_all(scratch());
}

}  // namespace bitpress
