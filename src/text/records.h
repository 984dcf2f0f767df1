#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/text_file.h"

namespace bitpress {

// It holds text or ids, never both.
struct TextRecord {
  std::string text;
  std::vector<int32_t> ids;
  bool is_conversation = false;
};

// Gives the text of a record that has `messages`.
using RenderChat = std::function<std::string(const std::string& record)>;

// Whether a text of which this is the start is JSON records, and not prose.
bool starts_with_records(std::string_view start);

// Visits a series of JSON records, or of arrays of them, for as long as `visit` gives true. Errors
// name the line, and end with `advice`. An id that is not below `vocabulary` is one.
void read_records(TextReader& reader, size_t vocabulary, const RenderChat& render_chat,
                  std::string_view advice, const std::function<bool(const TextRecord&)>& visit);

}  // namespace bitpress
