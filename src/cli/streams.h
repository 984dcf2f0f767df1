#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

#include "base/json.h"

// Standard output and standard error. The program writes to them only through these functions.
namespace bitpress::cli {

// `text` with all that could steer a terminal spelt out, as in \n, \x1b or \u202e: control
// characters but those in `keep`, line separators, bidirectional controls, and bytes that are not
// UTF-8. Backslashes stay as they are, so a second pass changes nothing.
std::string printable(std::string_view text, std::string_view keep = "");

// JSON text that has those characters as \u escapes, and so parses to the same value.
std::string printable_json(const Json& value);

// Call before any file is opened. It keeps a file from taking the number of a closed stream, and
// with it that stream's text; and it keeps a pipe that nobody reads from killing the process.
void guard_standard_streams();

// These two write `text` as it is, so it must be printable already. A result that cannot be written
// is an Error; a message that cannot be written is dropped.
void write_stdout(std::string_view text);
void write_stderr(std::string_view text);

// One line of a result, whatever the arguments hold.
template <class... Args>
void print_line(fmt::format_string<Args...> format, Args&&... args) {
  write_stdout(printable(fmt::format(format, std::forward<Args>(args)...)) + "\n");
}

}  // namespace bitpress::cli
