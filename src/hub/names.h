#pragma once

#include <optional>
#include <string>
#include <string_view>

// The names that become paths in the cache. Whatever passes these checks stays inside it.
namespace bitpress {

struct HubId {
  std::string repo;  // org/name or name
  std::string revision = "main";

  static std::optional<HubId> parse(std::string_view text);
  std::string text() const { return revision == "main" ? repo : repo + "@" + revision; }
};

bool is_hex(std::string_view text, size_t digits);  // lower case
bool is_commit(std::string_view text);
bool is_safe_etag(std::string_view text);
// Relative, with no empty, "." or ".." part, no backslash and no control character.
bool is_safe_path(std::string_view text);

}  // namespace bitpress
