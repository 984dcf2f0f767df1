#include "base/user_cache.h"

#include <cstdlib>

#include "base/error.h"
#include "base/file.h"
#include "base/run.h"

namespace bitpress {

fs::path cache_folder() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache != '\0') return fs::path(cache) / "bitpress";
  const char* home = std::getenv("HOME");
  return home != nullptr ? fs::path(home) / ".cache/bitpress" : fs::path();
}

std::optional<std::string> read_cached(const std::string& name) {
  const fs::path folder = cache_folder();
  std::error_code absent;
  if (folder.empty() || !fs::is_regular_file(folder / name, absent)) return std::nullopt;
  return read_file(folder / name);
}

void write_cached(const std::string& name, std::string_view content, std::string_view what,
                  const RunOptions& run) {
  const fs::path folder = cache_folder();
  if (folder.empty()) return;
  try {
    fs::create_directories((folder / name).parent_path());
    replace_file(folder / name, content);
  } catch (const std::exception& error) {
    warn(run, fmt::format("{} was not cached: {}", what, error.what()));
  }
}

}  // namespace bitpress
