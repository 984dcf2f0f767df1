#include "base/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <unordered_set>
#include <vector>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress {
namespace {

constexpr size_t kMaxDepth = 64;

template <class T>
bool overflows(std::string_view word) {
  T number{};
  const auto result = std::from_chars(word.data(), word.data() + word.size(), number);
  return result.ec == std::errc::result_out_of_range && result.ptr == word.data() + word.size();
}

// The numbers that the library cannot hold, by their place among all the numbers of a text.
using SpelledNumbers = std::map<size_t, std::string_view>;

SpelledNumbers find_spelled_numbers(std::string_view text) {
  const auto is_in_word = [](char c) {
    return (c >= '0' && c <= '9') || ((c | 32) >= 'a' && (c | 32) <= 'z') || c == '-' || c == '+' ||
           c == '.';
  };
  SpelledNumbers found;
  for (size_t at = 0, count = 0; at < text.size();) {
    const size_t start = at++;
    if (text[start] == '"') {
      while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
      ++at;
    } else if (is_in_word(text[start])) {
      while (at < text.size() && is_in_word(text[at])) ++at;
      const std::string_view word = text.substr(start, at - start);
      if (word == "true" || word == "false" || word == "null") continue;
      const bool is_too_large = is_number(word)
                                    ? overflows<uint64_t>(word)
                                    : overflows<int64_t>(word) || overflows<double>(word);
      if (is_too_large || word == "NaN" || word == "Infinity" || word == "-Infinity")
        found.emplace(count, word);
      ++count;
    }
  }
  return found;
}

std::string spelling_of(const Json& number) {
  return {number.get_binary().begin(), number.get_binary().end()};
}

// The library's own builder searches an ordered object for every key that it adds.
class Builder : public nlohmann::json_sax<Json> {
 public:
  Builder(Json& root, const fs::path& origin, const SpelledNumbers& spelled)
      : root_(root), origin_(origin), spelled_(spelled) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add_number(value); }
  bool number_unsigned(uint64_t value) override { return add_number(value); }
  bool number_float(double value, const std::string& /*text*/) override {
    return add_number(value);
  }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(true); }
  bool start_array(size_t /*size*/) override { return open(false); }

  bool key(std::string& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() override {
    Json::array_t values = std::move(open_.back().values);
    open_.pop_back();
    return add(std::move(values));
  }

  bool end_object() override {
    Open top = std::move(open_.back());
    open_.pop_back();
    std::unordered_set<std::string_view> seen(top.keys.size());
    for (const std::string& name : top.keys) {
      if (!seen.insert(name).second) {
        fail_file(origin_, "the key \"{}\" appears twice; keep one of them", name);
      }
    }
    Json object = Json::object();
    object.get_ref<Json::object_t&>().reserve(top.keys.size());
    for (size_t i = 0; i < top.keys.size(); ++i) {
      append(object, std::move(top.keys[i]), std::move(top.values[i]));
    }
    return add(std::move(object));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::detail::exception& error) override {
    const std::string_view what = error.what();  // "[json.exception...] parse error at ..."
    fail_file(origin_, "not valid JSON: {}", what.substr(what.find("] ") + 2, 200));
  }

 private:
  struct Open {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool open(bool is_object) {
    if (open_.size() == kMaxDepth) {
      fail_file(origin_, "JSON {} nested more than {} deep", is_object ? "objects" : "arrays",
                kMaxDepth);
    }
    open_.emplace_back();
    return true;
  }

  bool add_number(Json value) {
    const auto found = spelled_.find(numbers_++);
    if (found == spelled_.end()) return add(std::move(value));
    return add(Json::binary(std::vector<uint8_t>(found->second.begin(), found->second.end())));
  }

  bool add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else {
      open_.back().values.push_back(std::move(value));
    }
    return true;
  }

  Json& root_;
  const fs::path& origin_;
  const SpelledNumbers& spelled_;
  size_t numbers_ = 0;
  std::vector<Open> open_;
};

// Lays a value out as the library does. `line` is what starts each line at this depth, or empty for
// a single line.
void write_json(const Json& value, const std::string& line, std::string& text) {
  if (!value.is_structured() || value.empty()) {
    text += value.is_binary() ? spelling_of(value)
                              : value.dump(-1, ' ', false, Json::error_handler_t::replace);
    return;
  }
  const std::string inner = line.empty() ? "" : line + "  ";
  text += value.is_object() ? '{' : '[';
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (item != value.begin()) text += ',';
    text += inner;
    if (value.is_object()) {
      write_json(item.key(), inner, text);
      text += line.empty() ? ":" : ": ";
    }
    write_json(*item, inner, text);
  }
  text += line + (value.is_object() ? '}' : ']');
}

std::optional<double> parse_finite(std::string_view text) {
  double number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size()) return std::nullopt;
  return std::isfinite(number) ? std::optional(number) : std::nullopt;
}

[[noreturn]] void fail_type(std::string_view key, const Json& value, std::string_view wanted) {
  fail("\"{}\" is {}, but must be {}", key, show_json(value), wanted);
}

}  // namespace

Json parse_json(std::string_view text, const fs::path& origin) {
  const SpelledNumbers spelled = find_spelled_numbers(text);
  std::string plain;  // with a 0 in the place of each, padded so that errors keep their columns
  if (!spelled.empty()) plain = text;
  for (const auto& [place, word] : spelled)
    plain.replace(word.data() - text.data(), word.size(), fmt::format("{:<{}}", 0, word.size()));
  Json root;
  Builder builder(root, origin, spelled);
  Json::sax_parse(spelled.empty() ? text : std::string_view(plain), &builder);
  return root;
}

std::string dump_json(const Json& value) {
  std::string text;
  write_json(value, "\n", text);
  return text;
}

std::string show_json(const Json& value, size_t most) {
  std::string text;
  write_json(value, "", text);
  if (text.size() <= most) return text;
  while (most > 0 && (text[most] & 0xC0) == 0x80) --most;  // not inside a character
  return text.substr(0, most) + "...";
}

void append(Json& object, std::string key, Json value) {
  if (object.is_null()) object = Json::object();
  object.get_ref<Json::object_t&>().emplace_back(std::move(key), std::move(value));
}

const Json& member(const Json& object, std::string_view key) {
  static const Json null;
  if (!object.is_object()) return null;
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    if (name == key) return value;
  }
  return null;
}

std::optional<double> number_member(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  if (value.is_null()) return std::nullopt;
  if (value.is_number()) return value.get<double>();
  std::optional<double> number;
  if (value.is_binary()) number = parse_finite(spelling_of(value));
  if (value.is_string()) number = parse_finite(trim(value.get_ref<const std::string&>()));
  if (!number) fail_type(key, value, value.is_binary() ? "a finite number" : "a number");
  return number;
}

std::optional<int64_t> int_member(const Json& object, std::string_view key) {
  const std::optional<double> number = number_member(object, key);
  if (!number) return std::nullopt;
  if (*number != std::floor(*number) || std::abs(*number) > 9e15) {
    fail_type(key, member(object, key), "a whole number");
  }
  return static_cast<int64_t>(*number);
}

std::optional<bool> bool_member(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  if (value.is_null()) return std::nullopt;
  if (value.is_boolean()) return value.get<bool>();
  const std::string text = value.is_string() ? lower(value.get<std::string>()) : value.dump();
  if (text == "true" || text == "1") return true;
  if (text == "false" || text == "0") return false;
  fail_type(key, value, "true or false");
}

std::optional<std::string> string_member(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  if (value.is_null()) return std::nullopt;
  if (!value.is_string()) fail_type(key, value, "a string");
  return value.get<std::string>();
}

std::vector<std::string> strings_member(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  std::vector<std::string> strings;
  if (!value.is_null() && !value.is_array()) fail_type(key, value, "a list of strings");
  for (const Json& item : value) {
    if (!item.is_string()) fail_type(key, value, "a list of strings");
    strings.push_back(item.get<std::string>());
  }
  return strings;
}

}  // namespace bitpress
