#include "base/json.h"

#include <charconv>
#include <unordered_set>
#include <vector>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress {
namespace {

constexpr size_t kMaxDepth = 64;

// The library's own builder searches an ordered object for every key that it adds.
class Builder : public nlohmann::json_sax<Json> {
 public:
  Builder(Json& root, const fs::path& origin) : root_(root), origin_(origin) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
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
  std::vector<Open> open_;
};

template <class T>
std::optional<T> parse_quoted(const Json& value) {
  if (!value.is_string()) return std::nullopt;
  const std::string_view text = trim(value.get_ref<const std::string&>());
  T number{};
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size()) return std::nullopt;
  return number;
}

[[noreturn]] void fail_type(std::string_view key, const Json& value, std::string_view wanted) {
  fail("\"{}\" is {}, but must be {}", key, value.dump().substr(0, 60), wanted);
}

}  // namespace

Json parse_json(std::string_view text, const fs::path& origin) {
  Json root;
  Builder builder(root, origin);
  Json::sax_parse(text, &builder);
  return root;
}

std::string dump_json(const Json& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace);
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
  if (const auto number = parse_quoted<double>(value)) return number;
  fail_type(key, value, "a number");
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
