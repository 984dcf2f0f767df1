#include "cli/streams.h"

#include <fcntl.h>
#include <unistd.h>

#include <fmt/format.h>
#include <utf8proc.h>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <system_error>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress::cli {
namespace {

bool steers_terminal(int32_t code) {
  const bool is_control = code < 0x20 || (code >= 0x7f && code <= 0x9f);
  const bool is_separator = code == 0x2028 || code == 0x2029;
  const bool is_bidi_control = code == 0x061c || code == 0x200e || code == 0x200f ||
                               (code >= 0x202a && code <= 0x202e) ||
                               (code >= 0x2066 && code <= 0x2069);
  return is_control || is_separator || is_bidi_control;
}

std::string json_escape(int32_t code) { return fmt::format("\\u{:04x}", code); }

std::string text_escape(int32_t code) {
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  return code < 0x80 ? fmt::format("\\x{:02x}", code) : json_escape(code);
}

std::string escape_controls(std::string_view text, std::string_view keep,
                            std::string (*escape)(int32_t)) {
  std::string shown;
  while (!text.empty()) {
    const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
    int32_t code = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(bytes, std::ssize(text), &code);
    const std::string_view character = text.substr(0, length < 0 ? 1 : length);
    if (length < 0) {
      shown += fmt::format("\\x{:02x}", bytes[0]);
    } else if (steers_terminal(code) && !contains(keep, character)) {
      shown += escape(code);
    } else {
      shown += character;
    }
    text.remove_prefix(character.size());
  }
  return shown;
}

}  // namespace

std::string printable(std::string_view text, std::string_view keep) {
  return escape_controls(text, keep, text_escape);
}

// dump_json() gives valid UTF-8, whose only raw newlines lie between values.
std::string printable_json(const Json& value) {
  return escape_controls(dump_json(value), "\n", json_escape);
}

void guard_standard_streams() {
  // open() takes the lowest free number. Read-only, the stand-in still refuses every write.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  std::signal(SIGPIPE, SIG_IGN);
}

void write_stdout(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0)
    return;
  const int cause = errno;
  if (cause == EPIPE) {  // as under `| head`: end quietly, like any filter
    std::signal(SIGPIPE, SIG_DFL);
    std::raise(SIGPIPE);
  }
  fail("cannot write to standard output: {}", std::generic_category().message(cause));
}

void write_stderr(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace bitpress::cli
