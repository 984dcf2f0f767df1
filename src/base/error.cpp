#include "bitpress/error.h"

#include <utility>

namespace bitpress {

Error::Error(const std::string& message, Kind kind, std::string file, std::string tensor)
    : std::runtime_error(file.empty() ? message : file + ": " + message),
      kind_(kind),
      file_(std::move(file)),
      tensor_(std::move(tensor)) {}

}  // namespace bitpress
