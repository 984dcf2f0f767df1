#include "formats/compressed_tensors_config.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/regex.h"
#include "base/strings.h"
#include "codecs/codec.h"

namespace bitpress {
namespace {

constexpr std::string_view kHeadTarget = "re:.*lm_head$";  // vLLM renames it in multimodal models

Activations read_activations(const Json& args) {
  if (args.is_null()) return Activations::Float;
  if (size_member(args, "num_bits") != 8)
    fail("only 8-bit activations are supported; set their \"num_bits\" to 8");
  for (const auto& [key, known] :
       {std::pair{"type", "int float"},
        {"strategy", "token group tensor channel block tensor_group attn_head"}}) {
    const std::optional<std::string> value = string_member(args, key);
    if (value && std::ranges::count(split(known, ' '), lower(*value)) == 0)
      fail("the activations' \"{}\" is \"{}\", but must be one of: {}", key, *value, known);
  }
  if (!bool_member(args, "dynamic").value_or(false)) return Activations::Static;
  return member(args, "strategy") == "group" ? Activations::PerGroup : Activations::PerToken;
}

// FP4 and MX, whose activations are either floats or rounded as the weights are.
std::optional<Scheme> read_own_codec(const Json& group, const Packing& packing) {
  const std::vector<std::string_view> names = split(packing.schemes, ' ');
  const Scheme weights = parse_scheme(names[0]).scheme;
  const auto fits = [&](const Json& args) {
    return lower(string_member(args, "type").value_or("int")) == packing.type &&
           size_member(args, "num_bits").value_or(8) == weights.bits &&
           int_member(args, "group_size") == weights.group_size;
  };
  // FP8 may also have a float scale for each 32 weights.
  const bool is_named = member(group, "format") == packing.format ||
                        member(member(group, "weights"), "scale_dtype") == packing.scale_dtype_name;
  if (!fits(member(group, "weights")) || (weights.bits == 8 && !is_named)) return std::nullopt;
  const Json& inputs = member(group, "input_activations");
  if (inputs.is_null()) return weights;
  if (!fits(inputs)) {
    fail(
        "{} weights are supported only with float or {} activations; start from the model's float "
        "checkpoint",
        names[1], names[1]);
  }
  return parse_scheme(names[1]).scheme;
}

Scheme read_group_scheme(const Json& group) {
  check_spelling(group,
                 {"targets", "weights", "input_activations", "output_activations", "format"});
  const Json& args = member(group, "weights");
  check_spelling(args,
                 {"num_bits", "type", "symmetric", "strategy", "group_size", "block_structure"});
  const int64_t bits = size_member(args, "num_bits").value_or(8);
  const std::string type = lower(string_member(args, "type").value_or("int"));
  const bool is_float = type == "float";
  if (!is_float && type != "int") fail("\"type\" is \"{}\", but must be int or float", type);
  for (const Packing& packing : all_packings()) {
    if (!packing.has_own_codec()) continue;
    if (const std::optional<Scheme> own = read_own_codec(group, packing)) return *own;
  }
  if (is_float && bits != 8)
    fail("{}-bit floats of this kind are not supported; start from the model's float checkpoint",
         bits);
  Scheme scheme{.codec = is_float ? &kFp8Codec : &kIntegerCodec,
                .bits = 8,
                .group_size = kPerRow,
                .symmetric = bool_member(args, "symmetric").value_or(true),
                .activations = read_activations(member(group, "input_activations"))};
  const std::string strategy = lower(string_member(args, "strategy").value_or("group"));
  if (strategy == "block") {
    return with_block(with_sizes(scheme, args, "num_bits", false), member(args, "block_structure"));
  }
  if (strategy != "group" && strategy != "channel" && strategy != "tensor") {
    fail("the strategy \"{}\" is not supported; use group, channel or block", strategy);
  }
  if (strategy == "tensor" && is_float && scheme.activations == Activations::Static)
    scheme.block_rows = kAllRows;
  // The library writes a null group size wherever the strategy is not "group".
  const bool has_groups = strategy == "group" && !(member(args, "strategy").is_null() &&
                                                   member(args, "group_size").is_null());
  return with_sizes(scheme, args, "num_bits", has_groups);
}

Rule rule_for(const std::string& target, std::optional<Scheme> scheme) {
  if (!target.starts_with("re:")) return {target, Rule::Match::Name, scheme};
  return {target.substr(3), Rule::Match::Start, scheme, !scheme};
}

Json weight_arguments(const Scheme& scheme) {
  const Packing& packing = *packing_of(scheme);
  std::string_view strategy = scheme.codec->has_global_scale ? "tensor_group" : "group";
  if (scheme.group_size == kPerRow) strategy = "channel";
  if (scheme.block_rows > 1) strategy = scheme.block_rows == kAllRows ? "tensor" : "block";
  Json args{{"num_bits", scheme.bits},
            {"type", packing.type},
            {"symmetric", scheme.symmetric},
            {"strategy", strategy},
            {"dynamic", false}};
  if (strategy.ends_with("group")) args["group_size"] = scheme.group_size;
  if (strategy == "block") args["block_structure"] = {scheme.block_rows, scheme.group_size};
  if (!packing.scale_dtype_name.empty()) args["scale_dtype"] = packing.scale_dtype_name;
  return args;
}

Json input_arguments(Scheme scheme) {
  if (scheme.activations == Activations::Float) return {};
  const bool is_static = scheme.activations == Activations::Static;
  scheme.block_rows = is_static && scheme.group_size == kPerRow ? kAllRows : 1;
  scheme.symmetric = true;
  Json args = weight_arguments(scheme);
  args["dynamic"] = scheme.codec->has_global_scale ? Json("local") : Json(!is_static);
  if (scheme.activations == Activations::PerToken) args["strategy"] = "token";
  return args;
}

std::string format_for(const Scheme& scheme) { return std::string(packing_of(scheme)->format); }

Json group_for(const Scheme& scheme, const std::vector<std::string>& targets) {
  return {{"targets", targets},
          {"weights", weight_arguments(scheme)},
          {"input_activations", input_arguments(scheme)},
          {"output_activations", nullptr},
          {"format", format_for(scheme)}};
}

// Loaders fuse a layer's experts, and find them only through a pattern.
std::string target_for(const Contents::Entry& entry) {
  if (entry.is_head && entry.module.ends_with("lm_head")) return std::string(kHeadTarget);
  const std::string experts = experts_of(entry.module);
  if (experts.empty()) return entry.module;
  const size_t layers = experts.find(".layers.");
  if (layers == std::string::npos || experts.starts_with("mtp.")) {
    return "re:" + escape_regex(experts) + R"((\..*)?$)";
  }
  return R"(re:(?!mtp\.).*)" + escape_regex(experts.substr(layers)) + R"((\..*)?$)";
}

}  // namespace

Recipe read_compressed_tensors_config(const Json& manifest) {
  check_spelling(manifest, {"config_groups", "ignore", "format", "quant_method"});
  const Json& cache = member(manifest, "kv_cache_scheme");
  Recipe recipe{.covers_the_rest = false, .fp8_kv_cache = member(cache, "type") == "float"};
  if (recipe.fp8_kv_cache) with_sizes({}, cache, "num_bits", false);  // only to check them
  for (const std::string& name : strings_member(manifest, "ignore")) {
    recipe.rules.push_back(rule_for(name, std::nullopt));
  }
  const auto ignored = std::ssize(recipe.rules);
  for (const auto& item : member(manifest, "config_groups").items()) {
    try {
      // A preset is a scheme's name, with a list of targets.
      const bool is_preset = item.value().is_array();
      if (!is_preset && member(item.value(), "weights").is_null()) continue;
      const Json group = is_preset ? Json{{"targets", item.value()}} : item.value();
      Scheme scheme = is_preset ? parse_scheme(item.key()).scheme : read_group_scheme(group);
      scheme = checked_scheme(scheme, scheme.bits, scheme.group_size);
      if (!recipe.covers_the_rest) recipe.scheme = scheme;
      for (const std::string& target : strings_member(group, "targets")) {
        if (target == "Linear") {
          recipe.covers_the_rest = true;
        } else {
          recipe.rules.push_back(rule_for(target == "Embedding" ? "re:.*embed" : target, scheme));
        }
      }
    } catch (const Error& error) {
      fail("in config_groups, \"{}\": {}", item.key(), error.what());
    }
  }
  // Of several patterns that match, the library takes the first in alphabetical order.
  std::stable_sort(recipe.rules.begin() + ignored, recipe.rules.end(),
                   [](const Rule& a, const Rule& b) { return a.key < b.key; });
  return recipe;
}

Json compressed_tensors_config(const Contents& contents) {
  std::vector<std::pair<Scheme, std::vector<std::string>>> groups{{contents.scheme, {"Linear"}}};
  std::vector<std::string> ignore;
  std::set<std::string> listed;
  bool has_head = false;
  bool decodes_on_load = contents.decodes_on_load;
  for (const Contents::Entry& entry : contents.entries) {
    has_head |= entry.is_head;
    const std::optional<Scheme>& scheme = entry.layer->scheme;
    if (scheme && entry.usual && same_rounding(*scheme, contents.scheme)) continue;
    const std::string target = !scheme && entry.is_head ? entry.module : target_for(entry);
    if (!listed.insert(target).second) continue;
    if (!scheme) {
      ignore.push_back(target);
      continue;
    }
    auto group = std::find_if(groups.begin(), groups.end(), [&](const auto& known) {
      return same_rounding(known.first, *scheme);
    });
    if (group == groups.end()) group = groups.insert(group, {*scheme, {}});
    group->second.push_back(target);
    if (target.ends_with("embed_tokens")) {
      group->second.emplace_back("Embedding");  // some of vLLM's models give that layer no name
      decodes_on_load = true;                   // transformers touches its weight as it starts
    }
    // SGLang takes "Linear" for a fused module before it looks for the names of its parts.
    std::ranges::copy(fused_names_of(target), std::back_inserter(group->second));
  }
  if (!has_head) ignore.emplace_back("lm_head");  // a tied head is a Linear too
  std::ranges::copy(contents.other_floats, std::back_inserter(ignore));

  Json config_groups = Json::object();
  std::string storage = format_for(contents.scheme);
  for (const auto& [scheme, targets] : groups) {
    append(config_groups, fmt::format("group_{}", config_groups.size()),
           group_for(scheme, targets));
    if (format_for(scheme) != storage) storage = "mixed-precision";
  }
  Json manifest{
      {"quant_method", "compressed-tensors"},
      {"format", storage},
      {"quantization_status", "compressed"},
      {"config_groups", std::move(config_groups)},
      {"ignore", ignore},
      {"kv_cache_scheme",
       contents.fp8_kv_cache ? weight_arguments(parse_scheme("FP8_STATIC").scheme) : Json()}};
  // transformers would decode all layers with the first group's scheme.
  if (decodes_on_load && groups.size() == 1) manifest["dequantize"] = true;
  return manifest;
}

}  // namespace bitpress
