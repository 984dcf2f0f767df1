#include "text/records.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

namespace bitpress {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kRecordShape =
    "a record is an object with `text`, `input_ids` or `messages`";

// The length of the JSON value at the start, by its quotes and brackets alone. Records are parsed
// one by one so that a large array never becomes a tree, and so that each has a line number.
size_t value_size(std::string_view content) {
  size_t depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < content.size(); ++at) {
    const char c = content[at];
    if (in_string) {
      if (c == '\\') ++at;
      in_string = c != '"';
      if (c == '\n' || (!in_string && depth == 0)) return at + 1;
    } else if (c == '"') {
      in_string = true;
    } else if (c == '{' || c == '[') {
      ++depth;
    } else if (depth == 0 && (c == ',' || c == '\n' || c == '}' || c == ']')) {
      return std::max<size_t>(at, 1);
    } else if ((c == '}' || c == ']') && --depth == 0) {
      return at + 1;
    }
  }
  return content.size();
}

Json parse_record(std::string_view value) {
  if (value.starts_with("```")) fail("a Markdown fence is not JSON; delete the line");
  if (value.starts_with("//") || value.starts_with('#')) {
    fail("a comment is not JSON; delete the line");
  }
  try {
    return parse_json(value, {});
  } catch (const Error& error) {
    // The parser counts lines from the start of the record, so leave its position out.
    const std::string_view what = error.what();
    const size_t cause = what.find("syntax error");
    if (cause == std::string_view::npos) throw;
    fail("the record is not valid JSON ({}); mend it, or name the file .txt if it is plain text",
         valid_utf8(what.substr(cause)));
  }
}

std::string shown(const Json& value) {
  std::string text = value.dump();
  if (text.size() <= 40) return text;
  return text.substr(0, whole_characters({text.data(), 40})) + "...";
}

std::vector<int32_t> read_ids(const Json& list, size_t vocabulary) {
  if (!list.is_array()) fail("`input_ids` is {}, but must be a list of token ids", shown(list));
  std::vector<int32_t> ids;
  for (const Json& id : list) {
    const double number = id.is_number() ? id.get<double>() : -1;  // pandas may write 7.0
    if (number < 0 || number != std::floor(number)) {
      fail("`input_ids` holds {}, but must be a flat list of whole numbers from 0", shown(id));
    }
    if (number >= static_cast<double>(std::min<size_t>(vocabulary, INT32_MAX))) {
      fail(
          "the id {} is outside the model's vocabulary of {}; tokenize with this model's tokenizer",
          number, vocabulary);
    }
    ids.push_back(static_cast<int32_t>(number));
  }
  return ids;
}

TextRecord read_record(const Json& json, size_t vocabulary, const RenderChat& render_chat) {
  if (json.is_string()) return {.text = json.get<std::string>()};
  if (!json.is_object()) fail("{} is not a record; {}", shown(json), kRecordShape);
  if (const Json& ids = member(json, "input_ids"); !ids.is_null()) {
    return {.ids = read_ids(ids, vocabulary)};
  }
  if (const Json& text = member(json, "text"); text.is_string()) {
    return {.text = text.get<std::string>()};
  }
  if (json.contains("messages")) {
    if (render_chat) return {.text = render_chat(json.dump()), .is_conversation = true};
    fail(
        "the record is a conversation, which needs the model's chat template; run the same "
        "command with the `bitpress` of the Python package, or render `messages` into a `text` "
        "field");
  }
  if (json.contains("conversations"))
    fail("`conversations` is not read; make it `messages`, each with a `role` and its `content`");
  if (json.contains("text")) {
    fail("`text` is {}, but must be a string", shown(member(json, "text")));
  }
  if (json.contains("role"))
    fail("a message is not a record; put each conversation in {{\"messages\": [...]}}");
  std::vector<std::string> keys;
  for (const auto& field : json.get_ref<const Json::object_t&>()) {
    keys.push_back("`" + field.first + "`");
  }
  fail("the record has {}; {}", keys.empty() ? "no fields" : "only " + list_some(keys, 5),
       kRecordShape);
}

}  // namespace

bool starts_with_record(std::string_view content) {
  content.remove_prefix(leading_space(content));
  if (!content.starts_with('{')) return false;
  try {
    const Json json = parse_json(content.substr(0, content.find('\n')), {});
    return json.contains("text") || json.contains("input_ids") || json.contains("messages");
  } catch (const Error&) {
    return false;
  }
}

void read_records(std::string_view content, const fs::path& file, size_t vocabulary,
                  const RenderChat& render_chat,
                  const std::function<void(const TextRecord&)>& visit) {
  const auto line_of = [&](size_t at) {
    return std::count(content.begin(), content.begin() + at, '\n') + 1;
  };
  constexpr size_t kNoArray = std::string_view::npos;
  size_t array_start = kNoArray;
  for (size_t at = 0; (at += leading_space(content.substr(at))) < content.size();) {
    const std::string_view rest = content.substr(at);
    if (rest.starts_with(kByteOrderMark)) {  // where two files were joined
      at += kByteOrderMark.size();
    } else if (rest[0] == (array_start == kNoArray ? '[' : ']')) {
      array_start = array_start == kNoArray ? at : kNoArray;
      ++at;
    } else if (rest[0] == ',') {
      ++at;
    } else {
      const size_t size = value_size(rest);
      TextRecord record;
      try {
        record = read_record(parse_record(rest.substr(0, size)), vocabulary, render_chat);
      } catch (const Error& error) {
        fail_file(file, "line {}: {}", line_of(at), error.what());
      }
      visit(record);
      at += size;
    }
  }
  if (array_start != kNoArray) {
    fail_file(file, "line {}: the array is never closed; the file may be cut short",
              line_of(array_start));
  }
}

}  // namespace bitpress
