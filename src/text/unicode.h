#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace bitpress {

struct Character {
  int32_t point;  // negative for a byte that is not valid UTF-8
  size_t size;
};

// `text` must not be empty.
Character first_character(std::string_view text);
Character last_character(std::string_view text);

void append_character(std::string& text, int32_t point);
bool is_utf8(std::string_view bytes);

// What `\w` matches.
bool is_word_character(int32_t point);
// The bytes of Unicode white space at each end.
size_t leading_space(std::string_view text);
size_t trailing_space(std::string_view text);

enum class UnicodeForm : uint8_t { Nfc, Nfd, Nfkc, Nfkd };
std::string to_unicode_form(std::string_view text, UnicodeForm form);

}  // namespace bitpress
