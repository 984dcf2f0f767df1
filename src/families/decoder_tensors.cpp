#include <fmt/format.h>

#include "families/decoder_options.h"

namespace bitpress {
namespace {

using Side = ExpectedTensor::Side;

class TensorList {
 public:
  explicit TensorList(const DecoderOptions& decoder)
      : decoder_(decoder), hidden_{decoder.hidden, "hidden_size"} {}

  void add(const std::string& parent, const std::string& leaf, std::vector<Side> sides,
           bool biased = false) {
    if (leaf.empty()) return;
    if (biased) tensors.push_back({parent + leaf + ".bias", {sides[0]}});
    tensors.push_back({parent + leaf + ".weight", std::move(sides)});
  }

  void add_mlp(const DecoderStyle::Mlp& names, const std::string& module, Side width,
               bool biased = false) {
    add(module + ".", names.gate, {width, hidden_});
    add(module + ".", names.up, {{width.size * (names.fused ? 2 : 1), width.keys}, hidden_},
        biased);
    add(module + ".", names.down, {hidden_, width});
  }

  void add_delta_net() {
    const std::string parent = "linear_attn.";
    for (const char* leaf : decoder_.attention.fused_delta_net
                                ? std::vector{"in_proj_qkvz", "in_proj_ba"}
                                : std::vector{"in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b"})
      add(parent, leaf, {{}, hidden_});
    add(parent, "conv1d", {{}, {}, {}});
    add(parent, "norm", {Side()});
    add(parent, "out_proj", {hidden_, {}});
  }

  void add_attention(const AttentionOptions& attention) {
    using enum DecoderStyle::QkNorm;
    const DecoderStyle::Attention& style = decoder_.attention;
    const std::string parent = style.module + ".";
    const Side queries{attention.heads * attention.head_size, "num_attention_heads x head_dim"};
    const Side keys{attention.key_heads * attention.head_size, "num_key_value_heads x head_dim"};
    if (const auto& latent = attention.latent) {
      add(parent, latent->query_rank > 0 ? "q_b_proj" : "q_proj", {queries, {}});
      add(parent, "kv_a_proj_with_mqa", {{}, hidden_});
      add(parent, "kv_b_proj", {{}, {latent->rank, "kv_lora_rank"}});
      return add(
          parent, style.out,
          {hidden_, {attention.heads * latent->value_size, "num_attention_heads x v_head_dim"}});
    }
    const bool has_keys = attention.sharing != AttentionOptions::Sharing::Reuses;
    add(parent, style.qkv, {{queries.size + 2 * keys.size, "its heads"}, hidden_});
    if (style.qkv.empty()) {
      add(parent, "q_proj", {{queries.size * (attention.gated ? 2 : 1), queries.keys}, hidden_},
          decoder_.attention_bias);
      if (has_keys) add(parent, "k_proj", {keys, hidden_});
      if (has_keys && !attention.keys_are_values) add(parent, "v_proj", {keys, hidden_});
    }
    add(parent, style.out, {hidden_, queries});
    if (attention.qk_norm != Head && attention.qk_norm != Whole) return;
    add(parent, style.q_norm, {Side()});
    if (has_keys) add(parent, style.k_norm, {Side()});
  }

  // Fused experts are left out.
  void add_mixture(const MixtureOptions& mixture,
                   const std::function<bool(const std::string&)>& has) {
    const MixtureNames names = find_mixture_names(has);
    add("", names.router, {{mixture.experts, "num_experts"}, hidden_});
    const std::string& parent = names.experts.module;
    if (mixture.shared_width > 0)
      add_mlp(decoder_.mlp, decoder_.mixture.shared,
              {mixture.shared_width, "the shared experts' size"});
    for (size_t e = 0, absent = 0; e < mixture.experts && absent < 2; ++e) {
      const std::string expert = fmt::format("{}.{}", parent, e);
      absent += has(fmt::format("{}.{}.weight", expert, names.experts.up)) ? 0 : 1;
      if (absent > 0 && e == 0) return;
      add_mlp(names.experts, expert, {mixture.width, "moe_intermediate_size"});
    }
  }

  std::vector<ExpectedTensor> tensors;

 private:
  const DecoderOptions& decoder_;
  Side hidden_;
};

}  // namespace

std::vector<ExpectedTensor> block_tensors(const DecoderOptions& decoder, size_t index,
                                          const std::function<bool(const std::string&)>& has) {
  const BlockOptions& block = decoder.layers[index];
  TensorList list(decoder);
  block.delta_net ? list.add_delta_net() : list.add_attention(block.attention);
  const DecoderStyle::Norms& norms = decoder.norms;
  for (const std::string& norm :
       {norms.before_attention, norms.before_mlp, norms.after_attention, norms.after_mlp}) {
    if (decoder.norm != DecoderStyle::Norm::LayerWithoutWeights)
      list.add("", norm, {{decoder.hidden, "hidden_size"}});
  }
  if (block.mlp_width > 0)
    list.add_mlp(decoder.mlp, decoder.mlp.module, {block.mlp_width, "intermediate_size"},
                 decoder.mlp_bias);
  if (block.mixture) list.add_mixture(*block.mixture, has);
  return std::move(list.tensors);
}

}  // namespace bitpress
