#pragma once

#include <string>
#include <string_view>

#include "base/json.h"

namespace bitpress::cli {

// `text` with all that could steer a terminal spelt out, as in \n, \x1b or \u202e: control
// characters but those in `keep`, line separators, bidirectional controls, and bytes that are not
// UTF-8. Backslashes stay as they are, so a second pass changes nothing.
std::string printable(std::string_view text, std::string_view keep = "");

// JSON text that has those characters as \u escapes, and so parses to the same value.
std::string printable_json(const Json& value);

}  // namespace bitpress::cli
