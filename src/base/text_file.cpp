#include "base/text_file.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace bitpress {
namespace {

constexpr size_t kLeastTextRead = 1 << 16;

// Without a mark, UTF-16 shows by its zero bytes: spaces and Latin letters have one each.
const char* encoding_of(std::string_view start) {
  std::array<size_t, 2> zeros{};
  for (size_t i = 0; i < start.size(); ++i) zeros[i % 2] += start[i] == '\0';
  const auto has_zeros_at = [&](int i) { return zeros[i] > 8 * zeros[1 - i] + start.size() / 32; };
  if (start.starts_with("\xFE\xFF") || has_zeros_at(0)) return "UTF-16BE";
  return start.starts_with("\xFF\xFE") || has_zeros_at(1) ? "UTF-16LE" : "UTF-8";
}

}  // namespace

TextReader::TextReader(fs::path path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "rbe"), std::fclose) {
  if (!file_) fail_file(path_, "cannot open: {}", std::strerror(errno));
  if (fs::is_directory(path_)) fail_file(path_, "is a folder; name a file");
  read_raw(4096);
  encoding_ = encoding_of(raw_);
  iconv_t converter = iconv_open("UTF-8", encoding_.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1)
    fail_file(path_, "is {}, which this system's iconv lacks; save the file as UTF-8", encoding_);
  converter_.reset(converter, iconv_close);
}

bool TextReader::read_raw(size_t bytes) {
  const size_t kept = raw_.size();
  raw_.resize(kept + bytes);
  raw_.resize(kept + std::fread(&raw_[kept], 1, bytes, file_.get()));
  if (std::ferror(file_.get()) != 0) fail_file(path_, "cannot read: {}", std::strerror(errno));
  return raw_.size() > kept;
}

bool TextReader::read_more() {
  text_.erase(0, std::exchange(skipped_, 0));
  const size_t before = text_.size();
  std::string piece;
  for (bool more = true; more && text_.size() <= 2 * before;) {
    more = read_raw(kLeastTextRead);
    piece.resize(2 * raw_.size());
    char* from = raw_.data();
    char* to = piece.data();
    size_t left = raw_.size();
    size_t room = piece.size();
    iconv(static_cast<iconv_t>(converter_.get()), &from, &left, &to, &room);
    const bool ends_in_character = errno == EINVAL;
    add_decoded({piece.data(), to});
    if (left > 0 && !(more && ends_in_character)) fail_encoding("");
    raw_.erase(0, raw_.size() - left);
  }
  return text_.size() > before;
}

void TextReader::add_decoded(std::string_view piece) {
  if (std::exchange(at_start_, false) && piece.starts_with("\xEF\xBB\xBF")) piece.remove_prefix(3);
  for (const char c : piece) {
    if (c == '\0') fail_encoding(", as it holds a NUL byte");
    if (c != '\n' || !after_return_) text_ += c == '\r' ? '\n' : c;
    after_return_ = c == '\r';
  }
}

void TextReader::skip(size_t bytes) {
  line_ += std::ranges::count(text().substr(0, bytes), '\n');
  skipped_ += bytes;
}

void TextReader::fail_encoding(std::string_view detail) const {
  fail_file(path_, "line {} is not valid {} text{}; save the file as UTF-8",
            line_ + std::ranges::count(text(), '\n'), encoding_, detail);
}

std::string read_text_file(const fs::path& path) {
  TextReader reader(path);
  while (reader.read_more()) {
  }
  return std::string(reader.text());
}

}  // namespace bitpress
