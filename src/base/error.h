#pragma once

#include <fmt/format.h>

#include <filesystem>
#include <string>
#include <utility>

#include "bitpress/error.h"

namespace bitpress {

namespace fs = std::filesystem;

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void fail_usage(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...), Error::Kind::Usage);
}

// "file: message"
template <class... Args>
[[noreturn]] void fail_file(const fs::path& file, fmt::format_string<Args...> format,
                            Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...), Error::Kind::Failure,
              file.string());
}

// "file: tensor message"
template <class... Args>
[[noreturn]] void fail_tensor(const fs::path& file, const std::string& tensor,
                              fmt::format_string<Args...> format, Args&&... args) {
  throw Error(tensor + " " + fmt::format(format, std::forward<Args>(args)...), Error::Kind::Failure,
              file.string(), tensor);
}

}  // namespace bitpress
