#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "text/tokenizer.h"

namespace bitpress {
namespace {

bool is_ascii(char byte) { return (byte & 0x80) == 0; }
bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

const utf8proc_uint8_t* units(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

bool is_space(int32_t point) {
  if ((point >= '\t' && point <= '\r') || point == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(point);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

void append_mapped(std::string& out, std::string_view text, int options) {
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(units(text), std::ssize(text), &mapped, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
  if (size < 0) fail("the text cannot be normalized: {}", utf8proc_errmsg(size));
  out.append(reinterpret_cast<const char*>(mapped), size);
}

}  // namespace

Character first_character(std::string_view text) {
  if (is_ascii(text[0])) return {text[0], 1};
  int32_t point = 0;
  const utf8proc_ssize_t size = utf8proc_iterate(units(text), std::ssize(text), &point);
  return size < 0 ? Character{-1, 1} : Character{point, static_cast<size_t>(size)};
}

Character last_character(std::string_view text) {
  size_t size = 1;
  while (size < std::min<size_t>(text.size(), 4) && is_continuation(text[text.size() - size])) {
    ++size;
  }
  const Character last = first_character(text.substr(text.size() - size));
  return last.size == size ? last : Character{-1, 1};
}

void append_character(std::string& text, int32_t point) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(reinterpret_cast<const char*>(bytes.data()),
              utf8proc_encode_char(point, bytes.data()));
}

bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    const Character next = first_character(bytes);
    if (next.point < 0) return false;
    bytes.remove_prefix(next.size);
  }
  return true;
}

bool is_word_character(int32_t point) {
  const utf8proc_category_t category = utf8proc_category(point);
  const bool joiner = point == 0x200C || point == 0x200D;
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || joiner;
}

size_t leading_space(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Character next = first_character(text.substr(size));
    if (!is_space(next.point)) break;
    size += next.size;
  }
  return size;
}

size_t trailing_space(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Character last = last_character(text.substr(0, text.size() - size));
    if (!is_space(last.point)) break;
    size += last.size;
  }
  return size;
}

// ASCII is the same in every form, except that its last letter may take a mark that follows.
std::string to_unicode_form(std::string_view text, UnicodeForm form) {
  const bool compose = form == UnicodeForm::Nfc || form == UnicodeForm::Nfkc;
  const bool compatible = form == UnicodeForm::Nfkc || form == UnicodeForm::Nfkd;
  const int options = UTF8PROC_STABLE | (compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (compatible ? UTF8PROC_COMPAT : 0);
  std::string out;
  out.reserve(text.size());
  for (auto done = text.begin(); done != text.end();) {
    auto begin = std::find_if_not(done, text.end(), is_ascii);
    const auto end = std::find_if(begin, text.end(), is_ascii);
    if (begin != done) --begin;
    out.append(done, begin);
    append_mapped(out, {begin, end}, options);
    done = end;
  }
  return out;
}

size_t whole_characters(std::string_view bytes) {
  for (size_t size = 1; size <= std::min<size_t>(bytes.size(), 3); ++size) {
    const char lead = bytes[bytes.size() - size];
    if (is_continuation(lead)) continue;
    const auto needed = static_cast<size_t>(std::countl_one(static_cast<uint8_t>(lead)));
    return needed > size && needed <= 4 ? bytes.size() - size : bytes.size();
  }
  return bytes.size();
}

std::string valid_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const Character next = first_character(bytes);
    text += next.point < 0 ? "\xEF\xBF\xBD" : bytes.substr(0, next.size);
    bytes.remove_prefix(next.size);
  }
  return text;
}

}  // namespace bitpress
