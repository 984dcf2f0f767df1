#include "formats/compressed_tensors_config.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/regex.h"
#include "base/strings.h"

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
  const std::optional<std::string> format = string_member(group, "format");
  for (const Packing& packing : all_packings()) {
    if (!packing.has_own_codec() || packing.type != type || (format && format != packing.format))
      continue;
    const Scheme only = parse_scheme(packing.schemes).scheme;
    if (only.bits == bits && member(args, "group_size") == only.group_size &&
        member(group, "input_activations").is_null())
      return only;
  }
  if (is_float && bits != 8)
    fail("{}-bit floats of this kind are not supported; start from the model's float checkpoint",
         bits);
  const Scheme scheme{.codec = is_float ? &kFp8Codec : &kIntegerCodec,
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
  // The library writes a null group size wherever the strategy is not "group".
  const bool has_groups = strategy == "group" && !(member(args, "strategy").is_null() &&
                                                   member(args, "group_size").is_null());
  return with_sizes(scheme, args, "num_bits", has_groups);
}

Rule rule_for(const std::string& target, std::optional<Scheme> scheme) {
  if (!target.starts_with("re:")) return {target, Rule::Match::Name, scheme};
  return {target.substr(3), Rule::Match::Start, scheme, !scheme};
}

Json arguments(const Scheme& scheme, std::string_view strategy, bool dynamic) {
  Json args{{"num_bits", dynamic ? 8 : scheme.bits},
            {"type", packing_of(scheme)->type},
            {"symmetric", dynamic || scheme.symmetric},
            {"strategy", strategy},
            {"dynamic", dynamic}};
  if (strategy == "group") args["group_size"] = scheme.group_size;
  if (strategy == "block") args["block_structure"] = {scheme.block_rows, scheme.group_size};
  if (const std::string_view name = packing_of(scheme)->scale_dtype_name; !name.empty())
    args["scale_dtype"] = name;
  return args;
}

std::string format_for(const Scheme& scheme) { return std::string(packing_of(scheme)->format); }

Json group_for(const Scheme& scheme, const std::vector<std::string>& targets) {
  const char* strategy = scheme.group_size == kPerRow ? "channel" : "group";
  if (scheme.block_rows > 1) strategy = scheme.block_rows == kAllRows ? "tensor" : "block";
  Json activations;
  if (scheme.activations != Activations::Float) {
    activations =
        arguments(scheme, scheme.activations == Activations::PerGroup ? "group" : "token", true);
  }
  return {{"targets", targets},
          {"weights", arguments(scheme, strategy, false)},
          {"input_activations", activations},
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
      {"kv_cache_scheme", contents.fp8_kv_cache
                              ? arguments({.codec = &kFp8Codec, .bits = 8}, "tensor", false)
                              : Json()}};
  // transformers would decode all layers with the first group's scheme.
  if (decodes_on_load && groups.size() == 1) manifest["dequantize"] = true;
  return manifest;
}

}  // namespace bitpress
