#include "codecs/scheme.h"

#include <charconv>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress {
namespace {

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool read_number(std::string_view& text, int& number) {
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(result.ptr - text.data());
  return result.ec == std::errc();
}

}  // namespace

std::string scheme_name(const Scheme& scheme) {
  if (scheme.number == Number::Fp8) {
    if (scheme.group_size != kPerRow) return "FP8_BLOCK";
    if (scheme.activations == Activations::Float) return "FP8";
    return scheme.activations == Activations::Static ? "FP8_STATIC" : "FP8_DYNAMIC";
  }
  std::string name = fmt::format("W{}", scheme.bits);
  if (scheme.activations != Activations::Float) name += "A8";
  if (scheme.group_size != kPerRow) {
    name += fmt::format("G{}", scheme.group_size);
  } else if (scheme.activations == Activations::Float) {
    name += "G-1";
  }
  return scheme.symmetric ? name : name + "-asym";
}

NamedScheme parse_scheme(std::string_view name) {
  const std::string text = lower(trim(name));
  const Scheme fp8{.number = Number::Fp8, .bits = 8, .group_size = kPerRow};
  Scheme scheme = fp8;
  if (text == "fp8") return {fp8, true};
  if (text == "fp8_dynamic" || text == "w8a8") {
    scheme.number = text == "w8a8" ? Number::Int : Number::Fp8;
    scheme.activations = Activations::PerToken;
    return {scheme, true};
  }
  if (text == "fp8_block") {
    scheme.group_size = scheme.block_rows = 128;
    scheme.activations = Activations::PerGroup;
    return {scheme, true};
  }

  NamedScheme named;
  std::string_view rest = text;
  bool valid = skip(rest, "w") && read_number(rest, named.scheme.bits);
  skip(rest, "a16");
  named.names_group_size = skip(rest, "g");
  if (named.names_group_size) valid = valid && read_number(rest, named.scheme.group_size);
  named.scheme.symmetric = !skip(rest, "-asym") && !skip(rest, "_asym");
  if (!valid || !rest.empty()) {
    fail_usage(
        "\"{}\" is not a scheme; use one like W4A16, W3G128, W4A16_ASYM, W8A8, FP8_DYNAMIC or "
        "FP8_BLOCK",
        name);
  }
  return named;
}

}  // namespace bitpress
