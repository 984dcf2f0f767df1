#include "families/decoder_options.h"

#include <fmt/format.h>

namespace bitpress {

std::vector<ExpectedTensor> block_tensors(const DecoderOptions& decoder, size_t index,
                                          size_t experts_apart) {
  using Side = ExpectedTensor::Side;
  const BlockOptions& block = decoder.layers[index];
  const Side hidden{decoder.hidden, "hidden_size"};
  const Side any{};
  std::vector<ExpectedTensor> tensors;
  const auto add = [&](const std::string& parent, const std::string& leaf, std::vector<Side> sides,
                       bool biased = false) {
    if (leaf.empty()) return;
    if (biased) tensors.push_back({parent + leaf + ".bias", {sides[0]}});
    tensors.push_back({parent + leaf + ".weight", std::move(sides)});
  };
  const auto add_mlp = [&](const std::string& parent, Side width) {
    add(parent, decoder.mlp.gate, {width, hidden});
    add(parent, decoder.mlp.up, {width, hidden}, decoder.mlp_bias && !block.mixture);
    add(parent, decoder.mlp.down, {hidden, width});
  };

  if (block.delta_net) {
    for (const char* leaf : {"in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b"})
      add("linear_attn.", leaf, {any, hidden});
    add("linear_attn.", "conv1d", {any, any, any});
    add("linear_attn.", "norm", {any});
    add("linear_attn.", "out_proj", {hidden, any});
  } else {
    const AttentionOptions& attention = block.attention;
    const std::string parent = decoder.attention.module + ".";
    const Side queries{attention.heads * attention.head_size, "num_attention_heads x head_dim"};
    const Side keys{attention.key_heads * attention.head_size, "num_key_value_heads x head_dim"};
    add(parent, decoder.attention.qkv, {{queries.size + 2 * keys.size, "its heads"}, hidden});
    if (decoder.attention.qkv.empty()) {
      add(parent, "q_proj", {{queries.size * (attention.gated ? 2 : 1), queries.keys}, hidden},
          decoder.attention_bias);
      for (const char* leaf : {"k_proj", "v_proj"}) add(parent, leaf, {keys, hidden});
    }
    add(parent, decoder.attention.out, {hidden, queries});
    for (const char* leaf : {"q_norm", "k_norm"})
      add(parent, decoder.attention.head_norms ? leaf : "", {any});
  }

  const DecoderStyle::Norms& norms = decoder.norms;
  for (const std::string& norm :
       {norms.before_attention, norms.before_mlp, norms.after_attention, norms.after_mlp})
    add("", norm, {hidden});
  if (!block.mixture) {
    add_mlp("mlp.", {block.mlp_width, "intermediate_size"});
    return tensors;
  }
  add("mlp.", "gate", {{block.mixture->experts, "num_experts"}, hidden});
  for (size_t e = 0; e < std::min(block.mixture->experts, experts_apart); ++e)
    add_mlp(fmt::format("mlp.experts.{}.", e), {block.mixture->width, "moe_intermediate_size"});
  return tensors;
}

}  // namespace bitpress
