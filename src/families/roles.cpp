#include "families/roles.h"

#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <charconv>

#include "base/strings.h"

namespace bitpress {
namespace {

using Kind = Role::Kind;
using Names = std::vector<std::string_view>;

// Names of single segments; '*' at either end takes any start or ending.
const Names kVision{"visual",        "vision*",     "*_vision",    "audio*",    "*_audio",
                    "speech*",       "*projector*", "mm_*",        "connector", "image_encoder",
                    "image_newline", "mlp1",        "vit_encoder", "resampler", "vpm",
                    "image_tower",   "video_tower", "image_embed", "visual_*",  "vit",
                    "sam_model",     "mlp_ar"};
const Names kMtp{"mtp", "mtp_*", "nextn", "eh_proj", "shared_head"};

struct KindRow {
  Kind kind;
  Names leaves;  // the last segment of the module's name
};

// The first row that matches decides.
const std::vector<KindRow> kKinds{
    {Kind::Norm, {"*norm", "ln", "ln_*"}},
    {Kind::Convolution, {"conv", "conv1d", "conv2d"}},
    {Kind::Head, {"lm_head", "embed_out", "head", "output_layer"}},
    {Kind::Embedding,
     {"embed", "embed_*", "*_embed", "*embedding", "*embeddings", "wte", "wpe", "shared",
      "relative_attention_bias", "rel_pos_emb"}},
    {Kind::Router, {"gate", "router", "shared_expert_gate", "wg"}},
    {Kind::SmallGate, {"in_proj_a", "in_proj_b", "in_proj_ba"}},
};
const Names kNeededInFloat{"eh_proj", "modality_router", "weights_proj", "dt_proj", "x_proj"};
const Names kRouterParents{"router"};
const Names kAdaLnParents{"*adaln*",  "norm",          "norm1", "norm2",
                          "norm_out", "norm1_context", "*_mod", "modulation"};
const Names kActivationScales{"input_scale", "input_global_scale", "input_zero_point", "k_scale",
                              "v_scale"};

const Names kConv1d{"c_attn", "q_attn", "c_proj", "c_fc"};

struct FusedRow {
  Names parts;
  Names wholes;  // the fused module's names in runtimes
};

// Names that many models use. Those in the table of families are added to them.
const std::vector<FusedRow> kFused{
    {{"q_proj", "k_proj", "v_proj", "b_proj", "f_a_proj"}, {"qkv_proj"}},
    {{"gate_proj", "up_proj"}, {"gate_up_proj"}},
    {{"in_proj_qkv", "in_proj_z"}, {"in_proj_qkvz"}},
    {{"in_proj_b", "in_proj_a"}, {"in_proj_ba"}},
    {{"query", "key", "value"}, {"qkv_proj"}},
    {{"w1", "w3"}, {"w13", "gate_up_proj"}},
    {{"wq", "wk", "wv"}, {"wqkv"}},
    {{"q_a_proj", "kv_a_proj_with_mqa", "g_proj"},
     {"fused_qkv_a_proj", "fused_qkv_a_proj_with_mqa", "fused_qkv_a_g_proj"}},
    {{"wq_a", "wkv", "wgate"}, {"fused_wqa_wkv"}},
};
const Names kSplitInputs{"o_proj", "down_proj", "out_proj", "c_proj",       "w2",
                         "wo",     "fc2",       "dense",    "dense_4h_to_h"};
const Names kSplitKeyValue{"k_proj", "v_proj", "wk", "wv"};
const Names kSplitNone{"q_a_proj", "kv_a_proj_with_mqa", "eh_proj"};

const Names kAttentionInputs{"q_proj",          "k_proj",   "v_proj",
                             "qkv_proj",        "c_attn",   "in_proj_*",
                             "query_key_value", "q_a_proj", "kv_a_proj_with_mqa"};
const Names kMlpInputs{"gate_proj", "up_proj", "gate_up_proj", "c_fc", "w1", "w3", "dense_h_to_4h"};

bool is_one_of(std::string_view segment, const Names& names) {
  return std::any_of(names.begin(), names.end(), [&](std::string_view name) {
    const bool any_start = name.starts_with('*');
    const bool any_end = name.ends_with('*');
    name = name.substr(any_start, name.size() - any_start - any_end);
    if (any_start) return any_end ? contains(segment, name) : segment.ends_with(name);
    return any_end ? segment.starts_with(name) : segment == name;
  });
}

bool has_one_of(std::span<const std::string_view> segments, const Names& names) {
  return std::any_of(segments.begin(), segments.end(),
                     [&](std::string_view segment) { return is_one_of(segment, names); });
}

bool is_listed(std::string_view segment, std::string_view list) {
  return !list.empty() && is_one_of(segment, split(list, ' '));
}

std::string_view leaf_of(std::string_view name) { return name.substr(name.rfind('.') + 1); }

// DeepSeek and GLM keep their draft layers after the configured ones.
bool is_past_last_layer(const Names& segments, const Family& family) {
  if (!family.layers || segments.size() < 3 || segments[0] != "model" || segments[1] != "layers") {
    return false;
  }
  size_t index = 0;
  std::from_chars(segments[2].begin(), segments[2].end(), index);
  return index >= *family.layers;
}

Kind kind_of(const TensorSpec& tensor, Names segments, bool in_block) {
  const std::string_view last = segments.back();
  if (is_one_of(last, kActivationScales)) return Kind::ActivationScale;
  if (last == "bias" || last.ends_with("_bias")) return Kind::Bias;
  if (!is_float(tensor.dtype) || element_count(tensor.shape) == 0) return Kind::Other;
  const bool is_weight = last == "weight" && segments.size() > 1;
  if (is_weight) segments.pop_back();
  const std::string_view leaf = segments.back();
  const auto parents = std::span<const std::string_view>(segments).first(segments.size() - 1);

  if (tensor.shape.size() < 2) return is_weight ? Kind::Norm : Kind::Other;
  if (tensor.shape.size() > 2) {
    const bool experts = contains(tensor.name, "expert") || contains(tensor.name, "moe.");
    if (tensor.shape.size() == 3 && experts) return Kind::FusedExperts;
    return is_weight ? Kind::Convolution : Kind::Other;
  }
  for (const KindRow& row : kKinds) {
    if (!is_one_of(leaf, row.leaves)) continue;
    return is_weight || row.kind >= Kind::Norm ? row.kind : Kind::Parameter;
  }
  if (!is_weight) return Kind::Parameter;
  if (has_one_of(parents, kRouterParents)) return Kind::Router;
  if (has_one_of(segments, kAdaLnParents)) return Kind::AdaLn;
  return in_block ? Kind::Linear : Kind::Outer;
}

}  // namespace

bool in_numbered_block(std::string_view name) {
  const Names segments = split(name, '.');
  // Not "classifier.1.weight": a block holds modules.
  return segments.size() > 2 && std::any_of(segments.begin(), segments.end() - 2, is_number);
}

Role role_of(const TensorSpec& tensor, const Family& family, bool has_blocks) {
  const std::string name = lower(tensor.name);
  const Names segments = split(name, '.');
  Role role;
  const Loading& loading = family.loading;
  // A model that is named for speech is not its own tower.
  const bool is_own_name = std::ranges::equal(
      segments[0], family.model_type, [](char a, char b) { return a == (b == '-' ? '_' : b); });
  if (has_one_of(std::span(segments).subspan(is_own_name), kVision) ||
      is_listed(segments[0], loading.towers)) {
    role.tower = Role::Tower::Vision;
  } else if (has_one_of(segments, kMtp) || is_past_last_layer(segments, family)) {
    role.tower = Role::Tower::Mtp;
  }
  role.kind = kind_of(tensor, segments,
                      !has_blocks || role.tower == Role::Tower::Mtp || in_numbered_block(name));
  if ((role.kind == Kind::Linear || role.kind == Kind::Embedding) && segments.size() > 1 &&
      (is_one_of(segments.end()[-2], kNeededInFloat) ||
       is_listed(segments.end()[-2], loading.float_leaves)))
    role.kind = Kind::Probed;
  if (role.kind == Kind::FusedExperts && loading.keeps_experts_fused) role.kind = Kind::Parameter;
  return role;
}

bool Role::is_usual_in(Scope scope) const {
  if (!is_matrix() || tower == Tower::Vision) return false;
  if (scope == Scope::AllMatrices) return true;
  if (scope == Scope::LinearsAndEnds && (kind == Kind::Embedding || kind == Kind::Head))
    return tower == Tower::Text;
  return (kind == Kind::Linear || kind == Kind::FusedExperts) &&
         (tower == Tower::Text || scope == Scope::LinearsAndMtp);
}

bool Role::is_linear_module() const {
  return is_matrix() && kind != Kind::Embedding && kind != Kind::Router && kind != Kind::Parameter;
}

std::string_view Role::name() const {
  constexpr std::array<std::string_view, 15> kNames{"linear",
                                                    "experts",
                                                    "embedding",
                                                    "head",
                                                    "router",
                                                    "AdaLN",
                                                    "small gate",
                                                    "needed in float by a runtime",
                                                    "outside the blocks",
                                                    "not a layer",
                                                    "norm",
                                                    "bias",
                                                    "convolution",
                                                    "activation scale",
                                                    "not a matrix"};
  if (tower == Tower::Vision) return "vision or audio";
  if (tower == Tower::Mtp && kind <= Kind::FusedExperts) return "MTP";
  return kNames[static_cast<size_t>(kind)];
}

bool is_projection(const std::string& module) {
  static const Names kProjections{"*_proj", "embed_tokens", "lm_head", "c_attn", "c_fc",
                                  "dense*", "fc1",          "fc2",     "query*"};
  return is_one_of(leaf_of(module), kProjections) && !contains(leaf_of(module), "norm");
}

bool is_conv1d(const std::string& module, const Family& family) {
  return family.conv1d && is_one_of(leaf_of(module), kConv1d);
}

std::string experts_of(const std::string& module) {
  constexpr std::string_view kSegment = ".experts";
  const size_t at = (module + ".").find(std::string(kSegment) + ".");
  return at == std::string::npos ? "" : module.substr(0, at + kSegment.size());
}

std::string fused_set_of(const std::string& module) {
  if (std::string experts = experts_of(module); !experts.empty()) return experts;
  const std::string_view leaf = leaf_of(module);
  for (const FusedRow& row : kFused) {
    if (is_one_of(leaf, row.parts))
      return module.substr(0, module.size() - leaf.size()).append(row.parts[0]);
  }
  for (const Family& family : all_families()) {
    const DecoderStyle::Mlp& mlp = family.style.mlp;
    if (!mlp.gate.empty() && (leaf == mlp.gate || leaf == mlp.up))
      return module.substr(0, module.size() - leaf.size()).append(mlp.gate);
  }
  return "";
}

std::vector<std::string> fused_names_of(const std::string& module) {
  const std::string_view leaf = leaf_of(module);
  std::vector<std::string> names;
  for (const FusedRow& row : kFused) {
    if (leaf != row.parts[0] || !experts_of(module).empty()) continue;
    for (const std::string_view whole : row.wholes)
      names.push_back(module.substr(0, module.size() - leaf.size()).append(whole));
  }
  return names;
}

std::string tower_pattern() {
  return R"((.*\.)?(vision\w*|\w*_vision|visual|\w*projector\w*|(audio|image|video)_tower)(\..*)?$)";
}

Split split_of(const std::string& module) {
  const std::string_view leaf = leaf_of(module);
  const auto ends_a_half = [&](const Family& family) {
    return leaf == family.style.attention.out || leaf == family.style.mlp.down;
  };
  if (is_one_of(leaf, kSplitInputs) || std::ranges::any_of(all_families(), ends_a_half))
    return Split::Inputs;
  if (is_one_of(leaf, kSplitKeyValue)) return Split::KeyValueHeads;
  return is_one_of(leaf, kSplitNone) ? Split::None : Split::Outputs;
}

Readers readers_beside(const std::string& module, const Family& family) {
  const std::string_view leaf = leaf_of(module);
  const std::string parent = module.substr(0, module.size() - leaf.size());
  const DecoderStyle& style = family.style;
  if (!experts_of(module).empty())
    return {};  // the same bytes, whether they are stored fused or not
  if (leaf == "q_proj" || leaf == "k_proj" || leaf == "v_proj") return {"", parent + "v_proj"};
  if (leaf == "qkv_proj" || leaf == "in_proj_qkv") return {"", module};
  if (leaf == "gate_up_proj") return {module, module};
  if (leaf == "w1" || leaf == "w3") return {parent + "w1", parent + "w3"};
  if (!style.mlp.gate.empty() && (leaf == style.mlp.gate || leaf == style.mlp.up))
    return {parent + style.mlp.gate, parent + style.mlp.up};
  return {};
}

std::string norm_before(const std::string& module, const Family& family,
                        const std::function<bool(const std::string&)>& has) {
  const Names segments = split(module, '.');
  const auto index = std::find_if(segments.begin(), segments.end(), is_number);
  if (index == segments.end()) return "";
  const std::string_view block(module.data(), index->data() + index->size());
  const auto first_held = [&](const Names& norms) {
    for (const std::string_view norm : norms) {
      if (std::string name = fmt::format("{}.{}.weight", block, norm); has(name)) return name;
    }
    return std::string();
  };
  const DecoderStyle& style = family.style;
  const std::string_view leaf = segments.back();
  // A block without a norm at its input has its other norms after the layers.
  std::string first = first_held({style.norms.before_attention, "input_layernorm", "ln_1"});
  if (first.empty() || is_one_of(leaf, kAttentionInputs) || leaf == style.attention.qkv)
    return first;
  if (!is_one_of(leaf, kMlpInputs) && leaf != style.mlp.gate && leaf != style.mlp.up) return "";
  if (style.mixture.beside_mlp && !experts_of(module).empty())
    return first_held({"pre_feedforward_layernorm_2"});
  return first_held({"pre_feedforward_layernorm", style.norms.before_mlp, "ln_2"});
}

}  // namespace bitpress
