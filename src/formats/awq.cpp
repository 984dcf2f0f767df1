// AWQ checkpoints with the usual GEMM packing. The format records nothing of the AWQ method, so any
// rounding fits it.

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/regex.h"
#include "base/strings.h"
#include "formats/gptq_layout.h"

namespace bitpress {
namespace {

constexpr const char* kAwqFloatsKey = "modules_to_not_convert";
constexpr const char* kAwqMethodKey = "bitpress_method";

// transformers takes each name in the list of layers in float for a regular expression. vLLM takes
// it for any part of its own name for a module, in which layers and experts are fused.
class AwqFloats {
 public:
  explicit AwqFloats(const Contents& contents) : contents_(contents) {
    bool packs_head = false;
    for (const Contents::Entry& entry : contents.entries) {
      if (!entry.layer->scheme) continue;
      packs_head |= entry.is_head;
      for (std::string& name : names_of(entry.module)) {
        if (packed_.empty() || name != packed_.back()) packed_.push_back(std::move(name));
      }
    }
    for (const Contents::Entry& entry : contents.entries) {
      if (entry.layer->scheme) continue;
      for (const std::string& name : names_of(entry.module)) add(name);
    }
    for (const std::string& name : contents.other_floats)
      add(name.starts_with("re:") ? name.substr(3) : name);
    if (!packs_head) add("lm_head");  // also because vLLM guesses if the list is empty
    refuse_overlaps();
    add_towers();
  }

  std::vector<std::string> list;

 private:
  std::vector<std::string> names_of(const std::string& module) const {
    const std::string experts = experts_of(module);
    std::vector<std::string> names = fused_names_of(module);
    names.insert(names.begin(), experts.empty() ? module : experts);
    for (size_t i = 0, count = names.size(); i < count && !contents_.vllm_renames.empty(); ++i)
      names.push_back(renamed(names[i], contents_.vllm_renames));
    return names;
  }

  void add(const std::string& name) {
    if (listed_.insert(name).second) list.push_back(name);
  }

  void refuse_overlaps() const {
    Recipe recipe{.covers_the_rest = true};
    for (const std::string& name : list) recipe.rules.push_back({name, Rule::Match::NameOrPart});
    const std::vector<Verdict> verdicts = recipe.judge(packed_).of_modules;
    for (size_t i = 0; i < packed_.size(); ++i) {
      if (verdicts[i].scheme) continue;
      const auto is_part = [&](const std::string& name) { return contains(packed_[i], name); };
      fail_tensor({}, packed_[i],
                  "has in its name that of {}, which stays in float, and the awq format cannot "
                  "tell the two apart; keep both with --ignore, or use --format compressed-tensors",
                  *std::ranges::find_if(list, is_part));
    }
  }

  // vLLM has its own names for what is inside a tower, so one that is all in float goes by its own.
  void add_towers() {
    const Regex tower(tower_pattern());
    std::set<std::string> towers;
    for (const Contents::Entry& entry : contents_.entries) {
      if (entry.layer->scheme || !tower.matches_start(entry.module)) continue;
      for (const std::string_view segment : split(entry.module, '.')) {
        if (tower.matches_start(std::string(segment))) towers.emplace(segment);
      }
    }
    for (const std::string& name : towers) {
      if (std::ranges::none_of(packed_, [&](const auto& one) { return contains(one, name); }))
        add(name);
    }
  }

  const Contents& contents_;
  std::vector<std::string> packed_;
  std::set<std::string> listed_;
};

void require_one_group_size(const Contents& contents) {
  for (const Contents::Entry& entry : contents.entries) {
    const std::optional<Scheme>& scheme = entry.layer->scheme;
    if (!scheme || scheme->group_size == contents.scheme.group_size) continue;
    fail_tensor({}, entry.layer->name,
                "is {} where other layers are {}, and the awq format has one group size for all; "
                "use --format compressed-tensors, or `bitpress quantize` with one --group-size",
                scheme_name(*scheme), scheme_name(contents.scheme));
  }
}

class Awq : public Format {
 public:
  Awq()
      : Format({.name = "awq",
                .aliases = "auto-awq",
                .writable = true,
                .scheme = {.symmetric = false}}) {}

  bool claims(const Json& manifest) const override {
    return member(manifest, "quant_method") == "awq";
  }

  KeyGuide keys() const override {
    return {fmt::format("quant_method bits group_size version zero_point lm_head backend {} {}",
                        kAwqFloatsKey, kAwqMethodKey)};
  }

  Recipe read_recipe(const Json& manifest) const override {
    Recipe recipe = one_scheme(manifest);
    recipe.method = string_member(manifest, kAwqMethodKey).value_or("");
    const Json& floats = member(manifest, kAwqFloatsKey);
    if (!floats.is_null() && !(floats.is_array() && std::ranges::all_of(floats, &Json::is_string)))
      fail("\"{}\" must list names", kAwqFloatsKey);
    if (member(manifest, "lm_head") == true)
      recipe.rules.push_back({"lm_head$", Rule::Match::Search, recipe.scheme});
    for (const Json& entry : floats) {
      const std::string name = entry.get<std::string>();
      recipe.rules.push_back(
          {name, name == tower_pattern() ? Rule::Match::Start : Rule::Match::NameOrPart});
    }
    return recipe;
  }

  std::vector<Layer> find_layers(const Json& manifest, const Stored& stored) const override {
    const std::string version = lower(string_member(manifest, "version").value_or("gemm"));
    if (version != "gemm") {
      fail("the AWQ packing \"{}\" is not supported; start from the float checkpoint", version);
    }
    return find_gptq_layers(stored, one_scheme(manifest), Zeros::True, true);
  }

  Support in_transformers(const Layer& layer) const override {
    if (layer.module().ends_with("lm_head"))
      return {Support::Level::No, "it ignores a packed head in this format"};
    if (layer.transposed) return {Support::Level::No, "it ignores GPT-2's layers in this format"};
    if (!experts_of(layer.name).empty())
      return {Support::Level::No, "it ignores packed experts in this format"};
    if (layer.scheme->group_size == kPerRow)
      return {Support::Level::No, "its CPU kernel fails on groups that are whole rows"};
    return {Support::Level::Yes, "needs the gptqmodel package"};
  }

  Support in_vllm(const Layer& layer) const override { return marlin_support(*layer.scheme); }

  // A symmetric scheme is one whose zero points all are 8.
  std::string scheme_fault(const Scheme& scheme) const override {
    return has_free_scales(scheme) && scheme.bits == 4
               ? ""
               : "holds only 4-bit integer weights with float activations";
  }
  std::string shape_fault(const Layer& layer) const override { return gptq_shape_fault(layer); }

  const Layout* layout(const Scheme& /*scheme*/, bool /*any_asymmetric*/) const override {
    return awq_layout();
  }

  std::map<std::string, Json> describe(const Contents& contents) const override {
    require_one_group_size(contents);
    Json manifest{{"quant_method", "awq"},
                  {"version", "gemm"},
                  {"bits", 4},
                  {"group_size", contents.scheme.group_size},
                  {"zero_point", true},
                  {kAwqFloatsKey, AwqFloats(contents).list}};
    if (std::ranges::any_of(contents.entries,
                            [](const auto& entry) { return entry.is_head && entry.layer->scheme; }))
      manifest["lm_head"] = true;
    if (!contents.method.empty()) manifest[kAwqMethodKey] = contents.method;
    return {{"", manifest}};
  }

 private:
  Recipe one_scheme(const Json& manifest) const {
    return {.format = this, .scheme = with_sizes(traits().scheme, manifest)};
  }
};

}  // namespace

const Format& awq_format() {
  static const Awq format;
  return format;
}

}  // namespace bitpress
