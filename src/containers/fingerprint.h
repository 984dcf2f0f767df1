#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "containers/checkpoint.h"

struct XXH3_state_s;

namespace bitpress {

// A hash of what some work depends on, to tell whether its stored result still holds.
class Fingerprint {
 public:
  Fingerprint();

  void add(std::string_view bytes);
  // Hashing whole files would take as long as most jobs. So these go by a file's place, stamp and a
  // sample of its bytes, or on the hub by its commit. Any write changes the stamp's ctime.
  void add_file(const std::filesystem::path& path);
  void add_file(const Location& location, const std::string& file);
  void add(const Checkpoint& checkpoint);

  std::string hex() const;
  // Without inodes and ctimes, on which machines that share a model may disagree.
  std::string portable_hex() const;

 private:
  void add_file(const File& file);

  std::shared_ptr<XXH3_state_s> state_;
  std::string stamps_;  // what only hex() covers
};

}  // namespace bitpress
