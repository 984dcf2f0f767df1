#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace bitpress {

// Reads a file that a person saved, or a pipe, piece by piece, as UTF-8 with "\n" line ends. It may
// be UTF-8 or UTF-16, with or without a byte order mark. Anything else is an Error that names the
// line.
class TextReader {
 public:
  explicit TextReader(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  // The bytes that are read but not decoded: until the first read_more(), the file's start.
  std::string_view raw() const { return raw_; }
  // The whole characters that are decoded and not skipped. read_more() invalidates the view.
  std::string_view text() const { return std::string_view(text_).substr(skipped_); }
  size_t line() const { return line_; }  // on which text() starts

  // Makes text() longer, in step with its size, so that scanning it again each time stays linear.
  // False at the file's end.
  bool read_more();
  void skip(size_t bytes);

 private:
  bool read_raw(size_t bytes);
  void add_decoded(std::string_view piece);
  [[noreturn]] void fail_encoding(std::string_view detail) const;

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::string encoding_;
  std::shared_ptr<void> converter_;  // an iconv_t
  std::string raw_;
  std::string text_;
  size_t skipped_ = 0;
  size_t line_ = 1;
  bool at_start_ = true;
  bool after_return_ = false;
};

// All of a TextReader's text.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace bitpress
