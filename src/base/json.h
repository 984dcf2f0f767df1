#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace bitpress {

// Keeps key order. Look-ups are linear, so iterate over large objects and grow them with append().
using Json = nlohmann::ordered_json;

// Parses in linear time, skipping a UTF-8 byte order mark. Errors name `origin`; a repeated key and
// nesting past 64 levels are errors.
Json parse_json(std::string_view text, const std::filesystem::path& origin);

// Two-space indent, as Python's json module writes it.
std::string dump_json(const Json& value);

// Adds a key that the caller knows to be new, in constant time.
void append(Json& object, std::string key, Json value);

// The member `key`, or a null value when it is absent or `object` is no object.
const Json& member(const Json& object, std::string_view key);

// Typed members: nullopt when absent or null, an Error that names the key when of another type.
// Numbers and booleans may be in quotes.
std::optional<int64_t> int_member(const Json& object, std::string_view key);
std::optional<double> number_member(const Json& object, std::string_view key);
std::optional<bool> bool_member(const Json& object, std::string_view key);
std::optional<std::string> string_member(const Json& object, std::string_view key);
// A list of strings; empty when absent.
std::vector<std::string> strings_member(const Json& object, std::string_view key);

}  // namespace bitpress
