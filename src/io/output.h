#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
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
  std::filesystem::path scratch() const { return partial_ / ".scratch"; }

  // Refuses if the disk has no room for `bytes`, counting what an earlier run has claimed.
  void check_space(uint64_t bytes) const;
  // Creates the partial folder, or takes over one that an earlier run left, and locks it.
  void open();
  void clear() const;
  void discard() const;
  // Starts on an empty folder, and gives the old one's new name.
  std::filesystem::path set_aside();

  // Notes that the job's files are whole and synced, so that only publish() is left to do.
  void seal(const std::string& job) const;
  bool is_sealed(const std::string& job) const;
  // An old target is removed only after the new one is in place.
  void publish() const;

 private:
  // It lies beside the folder, as it must outlast the journal and the renaming.
  std::filesystem::path seal_file() const { return partial_.string() + ".whole"; }
  std::string seal_text(const std::string& job) const;

  std::filesystem::path target_;
  std::filesystem::path partial_;
  bool overwrite_;
  std::optional<File> lock_;
};

}  // namespace bitpress
