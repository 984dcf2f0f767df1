#include "families/config.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress {
namespace {

// Keys that change the arithmetic of some model, with the value at which they do not, if that is
// not zero or false.
constexpr std::string_view kArithmeticKeys =
    "alibi attention_chunk_size attention_multiplier attn_logit_softcapping attn_output_gate "
    "clip_qkv embedding_multiplier=1 final_logit_softcapping is_causal=true kv_lora_rank "
    "layer_types logit_scale=1 logits_scaling=1 n_routed_experts no_rope_layers num_experts "
    "num_kv_shared_layers num_local_experts partial_rotary_factor=1 qk_layernorm "
    "query_pre_attn_scalar residual_multiplier=1 rope_interleaved rope_scaling "
    "scale_attn_by_inverse_layer_idx add_cross_attention sliding_window "
    "use_qkv_norm use_mla use_alibi swiglu_limit hidden_size_per_layer_input per_layer_config "
    "use_bidirectional_attention use_parallel_residual use_qk_norm "
    "moe_layer_freq=1 qk_norm_type=per_layer scoring_func=softmax";

// Takes "=value" off the end.
Json take_value(std::string_view& text) {
  const size_t at = text.find('=');
  if (at == std::string_view::npos) return {};
  const std::string_view value = std::exchange(text, text.substr(0, at)).substr(at + 1);
  return Json::accept(value) ? Json::parse(value) : Json(value);
}

bool changes_arithmetic(std::string_view key, const Json& value, bool whatever_the_key) {
  const bool is_set = !value.empty() && value != false && value != 0;
  for (std::string_view known : split(kArithmeticKeys, ' ')) {
    const Json neutral = take_value(known);
    if (known == key) return neutral.is_null() ? is_set : !value.is_null() && value != neutral;
  }
  return whatever_the_key && is_set;
}

bool is_whole(const Json& value) {
  return value.is_number() && value >= 0 && value <= 1 << 30 &&
         value.get<double>() == static_cast<double>(value.get<size_t>());
}

}  // namespace

Config::Config(const Json& json, fs::path file, std::span<const std::string_view> declared)
    : json_(json), file_(std::move(file)) {
  for (const std::string_view list : declared) {
    for (std::string_view text : split(list, ' ')) {
      Declaration declaration{.otherwise = take_value(text)};
      const size_t end = std::min(text.find_first_of("<:"), text.size());
      if (!text.ends_with(':'))
        declaration.keys = split(text.substr(end < text.size() ? end + 1 : 0), '|');
      declared_[text.substr(0, end)] = std::move(declaration);
    }
  }
}

std::string_view Config::key_of(std::string_view option) const {
  if (!declares(option)) return declared_.empty() ? option : "";
  const std::vector<std::string_view>& keys = declared_.at(option).keys;
  for (const std::string_view key : keys) {
    if (!member(json_, key).is_null()) return key;
  }
  return keys.empty() ? "" : keys[0];
}

const Json& Config::read(std::string_view option) {
  const Json& value = member(json_, key_of(option));
  read_.emplace(key_of(option));
  if (!declares(option)) return value;
  const Declaration& declaration = declared_.at(option);
  for (const std::string_view key : declaration.keys) read_.emplace(key);
  return json_.contains(key_of(option)) ? value : declaration.otherwise;
}

size_t Config::size(std::string_view option, std::optional<size_t> otherwise) {
  const Json& value = read(option);
  if (value.is_null()) {
    if (!otherwise) refuse(option, "it must be a number above zero");
    faults_->lacks_sizes |= !otherwise;
    return std::max<size_t>(otherwise.value_or(1), 1);
  }
  if (is_whole(value) && value > 0 && value <= 1 << 20) return value.get<size_t>();
  fail_file(file_, "{}", fault(key_of(option), "no model has that size; mend it"));
}

std::optional<size_t> Config::whole(std::string_view option, size_t least) {
  if (is_whole(read(option)) && read(option) >= least) return read(option).get<size_t>();
  if (has(option)) refuse(option, fmt::format("it must be a whole number, at least {}", least));
  return std::nullopt;
}

double Config::number(std::string_view option, std::optional<double> otherwise) {
  if (read(option).is_number() && read(option) >= 0) return read(option).get<double>();
  if (has(option) || !otherwise) refuse(option, "it must be a number, not negative");
  return otherwise.value_or(1);
}

bool Config::flag(std::string_view option, bool otherwise) {
  if (read(option).is_boolean()) return read(option).get<bool>();
  if (has(option)) refuse(option, "it must be true or false");
  return otherwise;
}

std::string Config::word(std::string_view option, std::string_view otherwise) {
  if (read(option).is_string()) return read(option).get<std::string>();
  if (has(option)) refuse(option, "it must be a string");
  return std::string(otherwise);
}

std::vector<std::string> Config::words(std::string_view option) {
  const Json& list = read(option);
  if (list.is_array() && std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string)))
    return list.get<std::vector<std::string>>();
  if (has(option)) refuse(option, "it must be a list of strings");
  return {};
}

std::vector<size_t> Config::wholes(std::string_view option) {
  const Json& list = read(option);
  if (std::all_of(list.begin(), list.end(), is_whole)) return {list.begin(), list.end()};
  refuse(option, "it must hold whole numbers");
  return {};
}

std::vector<double> Config::numbers(std::string_view option) {
  const Json& list = read(option);
  if (std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_number)))
    return {list.begin(), list.end()};
  refuse(option, "it must hold numbers");
  return {};
}

Config Config::section(std::string_view option) {
  if (has(option) && !read(option).is_object()) refuse(option, "it must be an object");
  Config inner(read(option), file_, {});
  inner.faults_ = faults_;
  return inner;
}

std::string Config::fault(std::string_view key, std::string_view why) const {
  const Json& value = member(json_, key);
  return fmt::format("\"{}\" is {}: {}", key, value.is_null() ? "not set" : show_json(value, 200),
                     why);
}

void Config::refuse(std::string_view option, std::string_view why) {
  if (faults_->first.empty())
    faults_->first = fault(key_of(option).empty() ? option : key_of(option), why);
}

void Config::refuse_unread() {
  for (const auto& item : json_.items()) {
    if (read_.contains(item.key())) continue;
    if (declares(item.key()) && item.value().is_boolean() && read(item.key()).is_boolean()) {
      if (item.value() != read(item.key()))
        refuse(item.key(), "bitpress runs this family only the other way");
    } else if (changes_arithmetic(item.key(), item.value(), declared_.empty())) {
      refuse(item.key(),
             "bitpress does not know that option for this family; remove it if it has no effect");
    }
  }
}

}  // namespace bitpress
