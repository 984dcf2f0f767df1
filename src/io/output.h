#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "io/file.h"

namespace bitpress {

// A folder that appears whole or not at all: it is built as OUT.partial, then renamed.
class Output {
 public:
  // Refuses a target that exists (unless empty or `overwrite`) or that overlaps `source`.
  // Writes nothing.
  Output(const std::filesystem::path& target, const std::filesystem::path& source, bool overwrite);

  const std::filesystem::path& partial() const { return partial_; }
  std::filesystem::path journal() const { return partial_ / ".journal"; }

  // Refuses if the disk has no room for `bytes`, counting what an earlier run has claimed.
  void check_space(uint64_t bytes) const;
  // Creates the partial folder, or takes over the one that is there, and locks it.
  void open();
  // Empties it, unless it seems to be someone else's. `own_files` are those about to be written.
  void clear(const std::set<std::string>& own_files) const;
  void discard() const;
  // The files must have been synced. An old target is removed only after the new one is in place.
  void publish() const;

 private:
  std::filesystem::path replacing_mark() const { return partial_.string() + ".replacing"; }

  std::filesystem::path target_;
  std::filesystem::path partial_;
  bool overwrite_;
  std::optional<File> lock_;
};

}  // namespace bitpress
