#pragma once

#include <functional>

#include "calibrate/block.h"

namespace bitpress {

// Layers that read the same input, and sums over the tokens that they read. X is that input in the
// compressed model, a row for each token.
struct InputStatistics {
  std::vector<std::string> modules;  // those that are targets
  size_t tokens = 0;
  Tensor squares;  // [1, inputs]: the diagonal of X'X
  Tensor gram;     // X'X
  // For each module, X'D, where D is the source's output less the module's on our side: [inputs,
  // outputs]. Empty for experts, which get other tokens on the two sides.
  std::vector<Tensor> cross_terms;
};

enum class Statistics {
  Squares,
  Gram,
  CrossTerms,  // and the Gram matrix, after `fit` has been called for the block's earlier layers
};

// Adds to a target's energies. Each window's first token is left out: its activations are huge, and
// unlike any other's.
void add_energies(Block& block, const Pass::LayerInput& seen);

// Calls `fit` for each input that text reaches.
void each_input(Block& block, Statistics wanted,
                const std::function<void(const InputStatistics&)>& fit);

}  // namespace bitpress
