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
// Python writes numbers that a Json cannot hold: NaN, Infinity, -Infinity, 1e999, integers past 64
// bits. Each is kept as a binary value with its spelling, so it equals itself and enters no sum.
Json parse_json(std::string_view text, const std::filesystem::path& origin);

// Two-space indent, as Python's json module writes it.
std::string dump_json(const Json& value);
// On one line and cut short, for a message. Json::dump() garbles the numbers that are kept as
// spelled.
std::string show_json(const Json& value, size_t most = 60);

// Adds a key that the caller knows to be new, in constant time.
void append(Json& object, std::string key, Json value);

// The member `key`, or a null value when it is absent or `object` is no object.
const Json& member(const Json& object, std::string_view key);

// Typed members: nullopt when absent or null, an Error that names the key when of another type.
// Numbers and booleans may be in quotes. A number must be finite.
std::optional<int64_t> int_member(const Json& object, std::string_view key);
std::optional<double> number_member(const Json& object, std::string_view key);
std::optional<bool> bool_member(const Json& object, std::string_view key);
std::optional<std::string> string_member(const Json& object, std::string_view key);
// A list of strings; empty when absent.
std::vector<std::string> strings_member(const Json& object, std::string_view key);

}  // namespace bitpress
