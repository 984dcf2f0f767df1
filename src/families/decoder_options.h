#pragma once

#include <functional>

#include "families/family.h"
#include "families/rope.h"

namespace bitpress {

enum class ActivationKind { Silu, GeluTanh, Gelu, SquaredRelu };

// DeepSeek's multi-head latent attention. A head's first channels do not turn.
struct LatentOptions {
  size_t query_rank;  // 0: the queries have no latent
  size_t rank, fixed_size, value_size;
};

struct AttentionOptions {
  size_t heads = 0;
  size_t key_heads = 0;
  size_t head_size = 0;
  float scale = 1;
  size_t window = SIZE_MAX;          // how many tokens one sees
  bool chunked = false;              // the windows do not slide, but follow each other
  float cap = 0;                     // of the scores, if not 0
  float clip = 0;                    // of queries, keys and values, if not 0
  std::shared_ptr<const Rope> rope;  // if any
  DecoderStyle::QkNorm qk_norm = DecoderStyle::QkNorm::None;
  bool gated = false;            // q_proj also gives each head a gate for its output
  bool keys_are_values = false;  // before their norms
  std::optional<LatentOptions> latent;

  // Queries are multiplied by 1 + rate * log(1 + floor((position + offset) / period)).
  struct Growth {
    float rate = 0;
    size_t period = 1, offset = 0;
  } growth;

  // Keys and then values may lie in the block's state from this column on, for later blocks.
  enum class Sharing { None, Stores, Reuses } sharing = Sharing::None;
  size_t shared_at = 0;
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
  size_t shared_width = 0;   // of the MLP that every token goes to
  bool sigmoid = false;      // of each score, and not a softmax of all
  bool renormalize = false;  // the chosen experts' shares add up to one...
  float scale = 1;           // ...before they are multiplied by this
  // Only experts of the best `chosen_groups` count. A group has the sum of its best few scores.
  size_t groups = 1, chosen_groups = 1, best_of_group = 2;
};

// Where one block's experts lie. Checkpoints of one family differ in that.
struct MixtureNames {
  std::string router = "mlp.gate";
  std::string choice_bias;
  DecoderStyle::Mlp experts{"mlp.experts"};
};

// `has` tells whether the block holds a tensor, with fused experts counting as apart or not at all.
MixtureNames find_mixture_names(const std::function<bool(const std::string&)>& has);

struct BlockOptions {
  AttentionOptions attention;
  std::optional<DeltaNetOptions> delta_net;
  size_t mlp_width = 0;
  std::optional<MixtureOptions> mixture;  // in place of the MLP, if that has no width
};

// One model's decoder: its family's style, with the sizes and choices of its config.
struct DecoderOptions : DecoderStyle {
  size_t hidden = 0;
  size_t longest_context = 0;
  float embedding_scale = 1;
  float residual_scale = 1;  // of what each half of a block adds
  float logit_scale = 1;
  float logit_cap = 0;                       // if not 0
  bool parallel = false;                     // the MLP reads attention's input
  float swiglu_limit = 0, swiglu_alpha = 1;  // GPT-OSS's clamped activation, if the limit is not 0
  size_t layer_input_size = 0;  // of the embedding that each block has for itself, if any
  // What passes between blocks: the residual stream, then each token's id if there are such
  // embeddings, then any keys and values that blocks share.
  size_t state_width = 0;
  float epsilon = 0;
  float norm_offset = 0;  // added to the stored gains
  ActivationKind activation = ActivationKind::Silu;
  bool attention_bias = false;  // if the config promises these biases
  bool mlp_bias = false;
  std::vector<BlockOptions> layers;
  Config::Faults faults;
};

// Fills in each block's attention or delta net.
void read_token_mixers(Config& config, DecoderOptions& decoder);

// For a family that has `options`.
DecoderOptions read_decoder_options(const Family& family, const Checkpoint& checkpoint);
DecoderOptions read_decoder_options(const Family& family, const Json& json,
                                    const std::filesystem::path& file);

// A tensor that a decoder needs.
struct ExpectedTensor {
  struct Side {
    size_t size;            // 0: any
    std::string_view keys;  // of the config, from which it follows
  };

  std::string name;
  std::vector<Side> sides;  // of a weight, outputs first
};

// Those of one block, by their names within it. `has` tells which it holds.
std::vector<ExpectedTensor> block_tensors(const DecoderOptions& decoder, size_t index,
                                          const std::function<bool(const std::string&)>& has);

}  // namespace bitpress
