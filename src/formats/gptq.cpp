// Plain GPTQ checkpoints, with GPTQModel's `dynamic` rules for layers that differ.

#include <set>

#include "base/error.h"
#include "base/regex.h"
#include "base/strings.h"
#include "formats/gptq_layout.h"

namespace bitpress {
namespace {

constexpr const char* kModulesKey = "modules_in_block_to_quantize";

Scheme read_gptq_scheme(const Json& entry, Scheme scheme) {
  check_spelling(entry, {"bits", "group_size", "sym", "desc_act", "dynamic", "lm_head"});
  scheme.symmetric = bool_member(entry, "sym").value_or(scheme.symmetric);
  return with_sizes(scheme, entry);
}

// The list says which layers are packed; the recipe's rules so far still say how.
void limit_to(const Json& steps, Recipe& recipe) {
  std::vector<std::string> names;
  for (const Json& step : steps) {
    for (const Json& name : step) {
      if (!name.is_string()) fail("\"{}\" must list names", kModulesKey);
      names.push_back(name.get<std::string>());
    }
  }
  const std::vector<Verdict> verdicts = recipe.judge(names).of_modules;
  for (size_t i = 0; i < names.size(); ++i) {
    recipe.rules.push_back({names[i], Rule::Match::NameOrPart, verdicts[i].scheme});
  }
  recipe.covers_the_rest = false;
}

// transformers does not read `dynamic`, and takes every layer for a packed one unless they are
// listed.
void list_packed_modules(const Contents& contents, Json& manifest) {
  std::vector<std::string> packed;
  bool any_float = false;
  for (const Contents::Entry& entry : contents.entries) {
    if (entry.layer->scheme) packed.push_back(entry.module);
    any_float |= !entry.layer->scheme && !entry.is_head;
  }
  if (any_float) manifest[kModulesKey] = Json::array({Json(packed)});
}

// vLLM matches these rules against its own names, which have other prefixes and fused layers.
std::string rule_for(const std::string& module) {
  const std::string experts = experts_of(module);
  std::string_view name = experts.empty() ? module : experts;
  const bool moved = name.starts_with("model.language_model.") || name.starts_with("model.visual.");
  if (moved) name.remove_prefix(name.starts_with("model.visual.") ? 6 : 21);
  const std::string start = moved ? R"((?!mtp\.)(.*\.)?)" : "";
  if (!experts.empty()) return start + escape_regex(name) + R"((\.|$))";
  const size_t leaf = name.rfind('.') + 1;
  const std::vector<std::string> fused = fused_names_of(std::string(name.substr(leaf)));
  if (fused.empty()) return start + escape_regex(name) + "$";
  return fmt::format("{}{}({}|{})$", start, escape_regex(name.substr(0, leaf)), name.substr(leaf),
                     fmt::join(fused, "|"));
}

std::string rule_for(const std::string& module, std::string_view vllm_renames) {
  const std::string other = renamed(module, vllm_renames);
  return other == module ? rule_for(module) : rule_for(module) + "|" + rule_for(other);
}

class Gptq : public Format {
 public:
  Gptq()
      : Format({.name = "gptq",
                .aliases = "auto-gptq",
                .writable = true,
                .manifest_names_floats = false,
                .vllm_reads_side_file = true}) {}

  bool claims(const Json& manifest) const override {
    const Json& method = member(manifest, "quant_method");
    return method == "gptq" || (method.is_null() && !member(manifest, "desc_act").is_null());
  }

  KeyGuide keys() const override {
    return {
        "quant_method bits group_size sym desc_act lm_head modules_in_block_to_quantize "
        "checkpoint_format format pack_dtype meta static_groups true_sequential damp_percent "
        "autoround_version provider data_type",
        {{"dynamic", KeyGuide::table({"bits group_size sym desc_act"})}}};
  }

  Recipe read_recipe(const Json& manifest) const override {
    Recipe recipe{.format = this, .scheme = read_gptq_scheme(manifest, {})};
    for (const auto& item : member(manifest, "dynamic").items()) {
      std::string_view key = item.key();
      const bool skip = key.starts_with("-:");
      if (skip || key.starts_with("+:")) key.remove_prefix(2);
      Rule& rule = recipe.rules.emplace_back(Rule{std::string(key), Rule::Match::Start});
      try {
        if (!skip && !is_float_width(int_member(item.value(), "bits").value_or(0)))
          rule.scheme = read_gptq_scheme(item.value(), recipe.scheme);
      } catch (const Error& error) {
        fail("in dynamic, \"{}\": {}", item.key(), error.what());
      }
    }
    if (bool_member(manifest, "lm_head").value_or(false)) {
      recipe.rules.push_back({"lm_head$", Rule::Match::Search, recipe.scheme});
    }
    if (!member(manifest, kModulesKey).empty()) limit_to(member(manifest, kModulesKey), recipe);
    return recipe;
  }

  std::vector<Layer> find_layers(const Json& manifest, const Stored& stored) const override {
    const std::string version =
        lower(string_member(manifest, "checkpoint_format")
                  .value_or(string_member(manifest, "format").value_or("gptq")));
    if (version != "gptq" && version != "gptq_v2") {
      fail("the GPTQ packing \"{}\" is not supported; start from the float checkpoint", version);
    }
    const Zeros old =
        member(manifest, "autoround_version").is_null() ? Zeros::MinusOne : Zeros::Borrowed;
    return find_gptq_layers(stored, read_recipe(manifest), version == "gptq" ? old : Zeros::True,
                            false);
  }

  Support in_transformers(const Layer& layer) const override {
    if (layer.module().ends_with("lm_head")) {
      return {Support::Level::No, "it ignores a packed head in this format"};
    }
    if (layer.transposed) return {Support::Level::No, "it fails on GPT-2's layers in this format"};
    if (!experts_of(layer.name).empty()) {
      return {Support::Level::No, "it ignores packed experts in this format"};
    }
    return {Support::Level::Yes, "needs the optimum and gptqmodel packages"};
  }

  std::string transformers_fault(Layers all) const override {
    std::set<std::string> schemes;
    for (const Layer* layer : all) {
      if (layer->scheme) schemes.insert(scheme_name(*layer->scheme));
    }
    return schemes.size() > 1 ? "it needs one scheme for all layers" : "";
  }

  Support in_vllm(const Layer& layer) const override {
    const Scheme& scheme = *layer.scheme;
    if (!scheme.symmetric || (scheme.bits != 4 && scheme.bits != 8)) {
      return {Support::Level::No, "it reads only symmetric 4- and 8-bit GPTQ checkpoints"};
    }
    return marlin_support(scheme);
  }

  std::string scheme_fault(const Scheme& scheme) const override {
    return gptq_scheme_fault(scheme);
  }
  std::string shape_fault(const Layer& layer) const override { return gptq_shape_fault(layer); }

  // The first version of the format stores z - 1, and so cannot hold a zero point of 0.
  const Layout* layout(const Scheme& /*scheme*/, bool any_asymmetric) const override {
    return gptq_layout(any_asymmetric ? Zeros::True : Zeros::MinusOne, true);
  }

  std::map<std::string, Json> describe(const Contents& contents) const override {
    Json dynamic = Json::object();
    std::set<std::string> written;
    bool head = false;
    bool asymmetric = false;
    for (const Contents::Entry& entry : contents.entries) {
      const std::optional<Scheme>& scheme = entry.layer->scheme;
      head |= entry.is_head && scheme;
      asymmetric |= scheme && !scheme->symmetric;
      if (scheme ? same_rounding(*scheme, contents.scheme) : entry.is_head) continue;
      const std::string key =
          (scheme ? "+:" : "-:") + rule_for(entry.module, contents.vllm_renames);
      if (!written.insert(key).second) continue;
      append(dynamic, key,
             scheme ? Json{{"bits", scheme->bits},
                           {"group_size", scheme->group_size},
                           {"sym", scheme->symmetric}}
                    : Json::object());
    }
    const auto in_mtp = [](const Contents::Entry& entry) {
      return entry.module.starts_with("mtp.");
    };
    const auto& all = contents.entries;
    if (std::any_of(all.begin(), all.end(), in_mtp) &&
        std::none_of(all.begin(), all.end(),
                     [&](const auto& e) { return in_mtp(e) && e.layer->scheme; })) {
      append(dynamic, "-:.*mtp.*", Json::object());  // the very key that vLLM looks for
    }
    Json manifest{{"quant_method", "gptq"},
                  {"checkpoint_format", asymmetric ? "gptq_v2" : "gptq"},
                  {"bits", contents.scheme.bits},
                  {"group_size", contents.scheme.group_size},
                  {"sym", contents.scheme.symmetric},
                  {"desc_act", false},
                  {"lm_head", head}};
    if (!dynamic.empty()) manifest["dynamic"] = std::move(dynamic);
    list_packed_modules(contents, manifest);
    return {{"", manifest}, {"quantize_config.json", manifest}};
  }
};

}  // namespace

const Format& gptq_format() {
  static const Gptq format;
  return format;
}

}  // namespace bitpress
