#pragma once

#include <filesystem>
#include <string_view>

// Formats that bitpress does not read, so that a refusal can name them.

namespace bitpress {

// By a file's extension; empty if that is none of them.
std::string_view foreign_format(const std::filesystem::path& file);

[[noreturn]] void fail_foreign_format(const std::filesystem::path& file, std::string_view format);

}  // namespace bitpress
