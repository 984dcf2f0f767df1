#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "io/checkpoint.h"

struct XXH3_state_s;

namespace bitpress {

// A hash of what some work depends on, to tell whether its stored result still holds.
class Fingerprint {
 public:
  Fingerprint();

  void add(std::string_view bytes);
  // These go by a file's place, size and time, or on the hub by its commit; not by its content.
  void add_file(const std::filesystem::path& path);
  void add_file(const Location& location, const std::string& file);
  void add(const Checkpoint& checkpoint);

  std::string hex() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

}  // namespace bitpress
