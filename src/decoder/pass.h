#pragma once

#include <functional>
#include <string>

#include "decoder/weights.h"
#include "nn/ops.h"

namespace bitpress {

// Sequences of one length, whose tokens are the rows of a matrix, a sequence after another.
struct Batch {
  size_t sequences = 1;
  size_t length = 0;
  size_t start = 0;  // the position of each one's first token

  size_t tokens() const { return sequences * length; }
};

// What a block remembers of earlier tokens while a model writes text.
struct BlockMemory {
  size_t capacity = 0;  // tokens for each sequence
  Tensor keys, values;
  Tensor recent_inputs;  // of a convolution
  Tensor delta;          // of the delta rule
};

// One batch's way through one block: the ops, with the block's weights found by name.
class Pass {
 public:
  // Sees what each linear layer multiplies, and each attention's keys and values (as "k_scale" and
  // "v_scale" under the attention's name).
  struct LayerInput {
    const std::string& module;
    const Var& input;
    Var residual;  // what the layer's output is added to as it is, if anything
  };
  // It returns whether the pass is to go on. If not, the rest does no work, and gives no data.
  using Observer = std::function<bool(const LayerInput&)>;

  Ops& ops;
  Weights& weights;
  Batch batch;
  BlockMemory* memory = nullptr;
  Observer observer;
  // May replace each linear layer's output.
  std::function<Var(const std::string& module, const Var& output)> tap;
  // May give a place for a value that a later pass over the same batch can start from. The key is
  // the module that reads it, which ends a half of the block, or kAfterAttention.
  static constexpr const char* kAfterAttention = "";
  std::function<Var*(const std::string& key)> memo;
  // Only these experts run, for an observer that will stop the pass among them.
  size_t first_expert = 0;
  size_t end_expert = SIZE_MAX;
  bool is_stopped = false;
  // The block's own embedding of the tokens, for a decoder that has one.
  Tensor layer_input;

  // What the memo has for the key, or else what `compute` gives.
  Var remembered(const std::string& key, const std::function<Var()>& compute) const;
  Var linear(const std::string& module, const Var& x, size_t outputs, const Var& added_to = {});
  // `offset` is added to the gains. Of each run of `width` columns; 0 is the whole row.
  Var norm(const std::string& module, const Var& x, NormKind kind, float offset, size_t width,
           bool has_bias = false);
  Var bare_norm(const Var& x, NormKind kind, size_t width);  // without gains
  // `how` gives the head size, the scale and the window.
  Var attend(const std::string& module, const Var& q, Var k, Var v, Attention how);
  Var convolve(const std::string& module, const Var& x, size_t width);
  // Zeros, or what earlier batches left: [sequences x rows, cols].
  Tensor delta_memory(size_t rows, size_t cols);

  void show(const LayerInput& input);  // to the observer
};

Var apply(Ops& ops, const Linear& linear, const Var& x);

}  // namespace bitpress
