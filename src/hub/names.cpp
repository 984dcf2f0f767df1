#include "hub/names.h"

#include <algorithm>

#include "base/strings.h"

namespace bitpress {
namespace {

bool is_word(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(lower(text), [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || contains(punctuation, {&c, 1});
  });
}

// The hub's rule for the name of an organisation or a repository.
bool is_repo_part(std::string_view text) {
  return is_word(text, "_-.") && text.size() <= 96 && is_word(text.substr(0, 1), "_") &&
         is_word(text.substr(text.size() - 1), "_") && !contains(text, "--") &&
         !contains(text, "..");
}

}  // namespace

std::optional<HubId> HubId::parse(std::string_view text) {
  const size_t at = text.find('@');
  HubId id{std::string(text.substr(0, at))};
  if (at != std::string_view::npos) id.revision = text.substr(at + 1);
  const std::vector<std::string_view> parts = split(id.repo, '/');
  if (parts.size() > 2 || !std::ranges::all_of(parts, is_repo_part)) return std::nullopt;
  if (!is_safe_path(id.revision)) return std::nullopt;
  return id;
}

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

bool is_commit(std::string_view text) { return is_hex(text, 40); }

bool is_safe_etag(std::string_view text) { return is_word(text, "_-") && text.size() <= 128; }

bool is_safe_path(std::string_view text) {
  const auto is_odd = [](unsigned char c) { return c < ' ' || c == 127 || c == '\\'; };
  const auto is_step = [](std::string_view part) {
    return part.empty() || part == "." || part == "..";
  };
  return std::ranges::none_of(text, is_odd) && std::ranges::none_of(split(text, '/'), is_step);
}

}  // namespace bitpress
