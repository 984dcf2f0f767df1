#pragma once

#include <filesystem>
#include <string>

namespace bitpress {

// A file that a person saved, as UTF-8 with "\n" line ends. It may be UTF-8 or UTF-16, with or
// without a byte order mark. Anything else is an Error that names the line.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace bitpress
