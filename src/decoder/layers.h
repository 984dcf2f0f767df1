#pragma once

#include <optional>
#include <string>
#include <vector>

#include "decoder/architecture.h"
#include "decoder/rope.h"

// The parts that families share, under the names that transformers gives them.

namespace bitpress {

// Reads the sizes that every family but GPT-2 names alike.
void read_sizes(Config& config, Architecture& architecture);
Activation read_activation(Config& config, std::string_view key, std::string_view otherwise);

// Whether each block is of the `special` kind or has full attention, from `layer_types` or else
// from the rule that older configs imply.
std::vector<bool> read_layer_types(Config& config, size_t blocks, std::string_view special,
                                   const std::function<bool(size_t block)>& rule);
// How many tokens each block sees, from Qwen's options.
std::vector<size_t> read_qwen_windows(Config& config, size_t blocks, size_t first_sliding = 28);

struct SelfAttention {
  size_t heads = 0;
  size_t key_heads = 0;
  size_t head_size = 0;
  float scale = 1;
  std::optional<NormStyle> head_norm;  // of queries and keys
  bool gated = false;                  // q_proj also gives each head a gate for its output

  struct Defaults {
    std::optional<size_t> heads, key_heads, head_size;
  };

  SelfAttention() = default;
  SelfAttention(Config& config, size_t hidden, const Defaults& defaults = {});
  Var operator()(Pass& pass, const Var& x, const Rope* rope, size_t window = SIZE_MAX) const;
};

struct GatedMlp {
  size_t width = 0;
  Activation activation;

  Var operator()(Pass& pass, const Var& x, const std::string& module = "mlp") const;
};

// Each token goes to the few experts that the router likes best.
struct Mixture {
  size_t experts = 0;
  size_t chosen = 0;
  bool renormalize = false;  // the chosen experts' shares add up to one
  GatedMlp expert;

  Mixture() = default;
  Mixture(Config& config, Activation activation, bool renormalize);
  Var operator()(Pass& pass, const Var& x) const;
};

// x + mixer(norm(x)), and then the same with the MLP.
Var residual_block(Pass& pass, const Var& x, NormStyle norm,
                   const std::function<Var(const Var&)>& mixer,
                   const std::function<Var(const Var&)>& mlp);

}  // namespace bitpress
