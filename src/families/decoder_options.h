#pragma once

#include "families/family.h"
#include "families/rope.h"

namespace bitpress {

enum class ActivationKind { Silu, GeluTanh };

struct AttentionOptions {
  size_t heads = 0;
  size_t key_heads = 0;
  size_t head_size = 0;
  float scale = 1;
  size_t window = SIZE_MAX;          // how many tokens one sees
  std::shared_ptr<const Rope> rope;  // if any
  bool gated = false;                // q_proj also gives each head a gate for its output
};

// A gated delta net, in place of attention.
struct DeltaNetOptions {
  size_t key_heads, key_size;
  size_t value_heads, value_size;
  size_t taps;  // of its convolution
};

// Each token goes to the few experts that the router likes best.
struct MixtureOptions {
  size_t experts, chosen, width;
  bool renormalize;     // the chosen experts' shares add up to one
  size_t shared_width;  // of an expert that every token goes to, or 0
};

struct BlockOptions {
  AttentionOptions attention;
  std::optional<DeltaNetOptions> delta_net;
  size_t mlp_width = 0;
  std::optional<MixtureOptions> mixture;  // in place of the MLP
};

// One model's decoder: its family's style, with the sizes and choices of its config.
struct DecoderOptions : DecoderStyle {
  size_t hidden = 0;
  size_t longest_context = 0;
  float embedding_scale = 1;
  float epsilon = 0;
  float norm_offset = 0;  // added to the stored gains
  ActivationKind activation = ActivationKind::Silu;
  bool attention_bias = false;  // if the config promises these biases
  bool mlp_bias = false;
  std::vector<BlockOptions> layers;
  Config::Faults faults;
};

// For a family that has `options`.
DecoderOptions read_decoder_options(const Family& family, const Checkpoint& checkpoint);

// A tensor that a decoder needs.
struct ExpectedTensor {
  struct Side {
    size_t size;            // 0: any
    std::string_view keys;  // of the config, from which it follows
  };

  std::string name;
  std::vector<Side> sides;  // of a weight, outputs first
};

// Those of one block, by their names within it. Only `experts_apart` experts are listed.
std::vector<ExpectedTensor> block_tensors(const DecoderOptions& decoder, size_t index,
                                          size_t experts_apart);

}  // namespace bitpress
