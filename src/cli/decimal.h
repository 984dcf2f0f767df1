#pragma once

#include <charconv>
#include <optional>
#include <string_view>

#include "base/strings.h"

namespace bitpress::cli {

// A number in base ten that fits T: "010" is ten, and "0x8" is none. CLI11 would read both as 8.
template <class T>
std::optional<T> parse_decimal(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace bitpress::cli
