#include "bitpress/error.h"

#include <fmt/ranges.h>

#include <utility>

#include "base/strings.h"

namespace bitpress {
namespace {

// what() would end at a NUL in a tensor's name, before the cause.
std::string without_nul(const std::string& message) {
  return fmt::format("{}", fmt::join(split(message, '\0'), "\\x00"));
}

}  // namespace

Error::Error(const std::string& message, Kind kind, std::string file, std::string tensor)
    : std::runtime_error(without_nul(file.empty() ? message : file + ": " + message)),
      kind_(kind),
      file_(std::move(file)),
      tensor_(std::move(tensor)) {}

}  // namespace bitpress
