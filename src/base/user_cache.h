#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "bitpress/run.h"

// Results that took long and can be made again. `name` is a path within the cache.

namespace bitpress {

// Empty if the user has none.
std::filesystem::path cache_folder();

std::optional<std::string> read_cached(const std::string& name);
// A failure is only a warning, about `what`.
void write_cached(const std::string& name, std::string_view content, std::string_view what,
                  const RunOptions& run);

}  // namespace bitpress
