#include "io/text_file.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "io/file.h"

namespace bitpress {
namespace {

[[noreturn]] void fail_encoding(const fs::path& path, std::string_view before,
                                std::string_view what) {
  fail_file(path, "line {} is not valid {}; save the file as UTF-8",
            std::count(before.begin(), before.end(), '\n') + 1, what);
}

std::string from_utf16(std::string_view bytes, bool big_endian, const fs::path& path) {
  const auto unit = [&](size_t at) {
    const auto first = static_cast<uint8_t>(bytes[at]);
    const auto second = static_cast<uint8_t>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    if (at + 1 == bytes.size()) fail_encoding(path, text, "UTF-16");
    int32_t point = unit(at);
    if (point >> 10 == 0x36 && at + 3 < bytes.size() && unit(at + 2) >> 10 == 0x37) {
      at += 2;
      point = 0x10000 + ((point & 0x3FF) << 10) + (unit(at) & 0x3FF);
    }
    if (utf8proc_codepoint_valid(point) == 0) fail_encoding(path, text, "UTF-16");
    std::array<utf8proc_uint8_t, 4> encoded{};
    text.append(encoded.begin(), encoded.begin() + utf8proc_encode_char(point, encoded.data()));
  }
  return text;
}

// Without a mark, UTF-16 shows by its zero bytes: spaces and Latin letters have one each.
std::string decode(std::string bytes, const fs::path& path) {
  std::array<size_t, 2> zeros{};
  const size_t sample = std::min<size_t>(bytes.size(), 4096);
  for (size_t i = 0; i < sample; ++i) zeros[i % 2] += bytes[i] == '\0';
  const bool big = bytes.starts_with("\xFE\xFF") || zeros[0] > 8 * zeros[1] + sample / 32;
  const bool little = bytes.starts_with("\xFF\xFE") || zeros[1] > 8 * zeros[0] + sample / 32;
  return big || little ? from_utf16(bytes, big, path) : std::move(bytes);
}

}  // namespace

std::string read_text_file(const fs::path& path) {
  std::string text = decode(read_file(path), path);
  size_t kept = 0;
  for (size_t at = text.starts_with("\xEF\xBB\xBF") ? 3 : 0; at < text.size();) {
    utf8proc_int32_t point = 0;
    const utf8proc_ssize_t size =
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(&text[at]),
                         static_cast<utf8proc_ssize_t>(text.size() - at), &point);
    if (size < 0) fail_encoding(path, {text.data(), kept}, "UTF-8 text");
    if (point == 0) fail_encoding(path, {text.data(), kept}, "UTF-8 text, as it holds a NUL byte");
    if (point == '\r') {
      if (text[++at] != '\n') text[kept++] = '\n';
      continue;
    }
    for (const size_t end = at + size; at < end;) text[kept++] = text[at++];
  }
  text.resize(kept);
  return text;
}

}  // namespace bitpress
