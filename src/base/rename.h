#pragma once

#include <filesystem>

namespace bitpress {

// Renames, unless something has the new name: then it gives false, and changes nothing.
bool rename_if_free(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace bitpress
