#include "base/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress {
namespace {

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 200> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

PCRE2_SPTR units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

}  // namespace

Regex::Regex(std::string_view pattern, bool jit) : pattern_(pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(units(pattern), pattern.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_MATCH_INVALID_UTF,
                    &error, &offset, nullptr);
  if (code == nullptr) {
    fail("\"{}\" is not a regular expression: {} at character {}", pattern, error_text(error),
         offset);
  }
  code_.reset(code, pcre2_code_free);
  if (jit) pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
}

std::optional<Regex::Match> Regex::find(std::string_view text, size_t from) const {
  thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto match = [&](uint32_t flags) {
    return pcre2_match(code_.get(), units(text), text.size(), from, flags, data.get(), nullptr);
  };
  int result = match(0);
  if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = match(PCRE2_NO_JIT);
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) fail("the regular expression \"{}\" failed: {}", pattern_, error_text(result));
  const PCRE2_SIZE* span = pcre2_get_ovector_pointer(data.get());
  return Match{span[0], span[1]};
}

bool Regex::matches_start(std::string_view text) const {
  const auto match = find(text);
  return match && match->begin == 0;
}

std::string escape_regex(std::string_view text) {
  std::string pattern;
  for (const char c : text) {
    if (contains(R"(\.^$|()[]{}*+?)", {&c, 1})) pattern += '\\';
    pattern += c;
  }
  return pattern;
}

}  // namespace bitpress
