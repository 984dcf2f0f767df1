#include "decoder/config.h"

#include <algorithm>

#include "base/error.h"
#include "base/regex.h"

namespace bitpress {
namespace {

constexpr size_t kLargestCount = size_t{1} << 30;
constexpr size_t kLargestWidth = size_t{1} << 20;

bool is_whole(const Json& value) {
  return value.is_number() && value >= 0 && value <= kLargestCount &&
         value.get<double>() == static_cast<double>(value.get<size_t>());
}

bool may_change_arithmetic(const std::string& key) {
  static const Regex concerns(
      "attn|attention|rope|rotary|norm|scal|logit|expert|moe|window|multiplier|bias|(^|_)act|clip|"
      "cap|mlp|head|layer|emb|residual|position|qk|alibi|parallel|causal");
  static const Regex harmless(
      "drop|implementation|^(summary|mtp|output|use_flash|init)_|^_|loss|_token_id$|nextn|"
      "^(tie_word_embeddings|max_window_layers|reorder_and_upcast_attn)$|"
      "^(attention|mlp|qkv)_bias$|^(original_)?max_position_embeddings$");
  return concerns.search(key) && !harmless.search(key);
}

}  // namespace

const Json& Config::read(std::string_view key) {
  read_.emplace(key);
  return member(options_, key);
}

bool Config::has(std::string_view key) { return !read(key).is_null(); }
bool Config::is_null(std::string_view key) { return !has(key) && options_.contains(key); }

std::optional<size_t> Config::whole(std::string_view key) {
  if (!has(key)) return std::nullopt;
  if (!is_whole(read(key))) refuse(key, "it must be a whole number");
  return read(key).get<size_t>();
}

size_t Config::size(std::string_view key, std::optional<size_t> otherwise) {
  const size_t value = whole(key).value_or(otherwise.value_or(0));
  if (value == 0) refuse(key, "it must be a number above zero");
  if (value > kLargestWidth) refuse(key, "no model is that large");
  return value;
}

size_t Config::tokens(std::string_view key, size_t otherwise, size_t least) {
  const size_t value = whole(key).value_or(otherwise);
  if (value < least) refuse(key, fmt::format("it must be at least {}", least));
  return value;
}

double Config::number(std::string_view key, std::optional<double> otherwise) {
  if (!has(key) && otherwise) return *otherwise;
  if (!read(key).is_number() || read(key) < 0) refuse(key, "it must be a number, not negative");
  return read(key).get<double>();
}

bool Config::flag(std::string_view key, bool otherwise) {
  if (has(key) && !read(key).is_boolean()) refuse(key, "it must be true or false");
  return has(key) ? read(key).get<bool>() : otherwise;
}

std::string Config::word(std::string_view key, std::string_view otherwise) {
  if (has(key) && !read(key).is_string()) refuse(key, "it must be a string");
  return has(key) ? read(key).get<std::string>() : std::string(otherwise);
}

std::vector<std::string> Config::words(std::string_view key) {
  const Json& list = read(key);
  if (list.is_null()) return {};
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string)))
    refuse(key, "it must be a list of strings");
  return list.get<std::vector<std::string>>();
}

std::vector<size_t> Config::wholes(std::string_view key) {
  const Json& list = read(key);
  if (list.is_null()) return {};
  if (!std::all_of(list.begin(), list.end(), is_whole)) refuse(key, "it must hold whole numbers");
  return {list.begin(), list.end()};
}

Config Config::section(std::string_view key) {
  if (has(key) && !read(key).is_object()) refuse(key, "it must be an object");
  return {read(key), file_};
}

void Config::refuse(std::string_view key, std::string_view why) const {
  const Json& value = member(options_, key);
  fail_file(file_, "cannot run a model whose \"{}\" is {}: {}", key,
            value.is_null() ? "not set" : show_json(value, 200), why);
}

void Config::refuse_unread(bool whatever_the_name) const {
  for (const auto& item : options_.items()) {
    const Json& value = item.value();
    const bool is_set =
        item.key() == "is_causal" ? value == false : !value.empty() && value != false && value != 0;
    if (is_set && !read_.contains(item.key()) &&
        (whatever_the_name || may_change_arithmetic(item.key()))) {
      refuse(item.key(),
             "bitpress does not know that option for this family; remove it if it has no effect");
    }
  }
}

}  // namespace bitpress
