#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace bitpress {

// It holds text or ids, never both.
struct TextRecord {
  std::string text;
  std::vector<int32_t> ids;
  bool is_conversation = false;
};

// Gives the text of a record that has `messages`.
using RenderChat = std::function<std::string(const std::string& record)>;

// Whether the first line is a whole JSON object with a field that a record would have.
bool starts_with_record(std::string_view content);

// Visits the records of `file`, whose content is a series of JSON records or of arrays of them.
// Errors name the line. An id that is not below `vocabulary` is one.
void read_records(std::string_view content, const std::filesystem::path& file, size_t vocabulary,
                  const RenderChat& render_chat,
                  const std::function<void(const TextRecord&)>& visit);

}  // namespace bitpress
