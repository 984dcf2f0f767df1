#pragma once

#include <string>
#include <vector>

#include "device/device.h"

namespace bitpress {

enum class Statistics {
  Moments,
  Gram,
  CrossTerms,  // and the Gram matrix, after the block's earlier layers have been fitted
};

// Layers that read the same input, and sums over the tokens that they read. X is that input in the
// compressed model, a row for each token.
struct InputStatistics {
  // Adds rows to the moments or to the Gram matrix, and gives the factors that they were taken at.
  // Every token attends to its window's first, the attention sink, so errors in that one do not
  // average out. Given the length of a `window`, it counts as a twentieth of one.
  Tensor add(Device& device, const Tensor& x, Statistics wanted, size_t window = 0);

  std::vector<std::string> modules;  // those that are targets
  size_t tokens = 0;
  Tensor sums, squares;  // [1, inputs]: of X's columns, and the diagonal of X'X
  Tensor gram;           // X'X, of which add() makes only the upper triangle
  // X'D, where D is what the source has more than our side: in this input, or if `is_of_outputs` in
  // the one module's output. Empty for experts, which get other tokens on the two sides.
  Tensor cross_term;
  bool is_of_outputs = false;
  // Each input keeps its whole energy, even that of the tokens that taming_factors() shrinks.
  bool keeps_peaks = false;
};

// A window's first token, and a few others, carry activations thousands of times the usual, and
// would make up nearly all of a sum. These factors, a column, shrink such rows to so many `times`
// the typical energy. Empty if no row needs it.
Tensor taming_factors(Device& device, const Tensor& x, float times);
// A copy with each row times its factor, or without factors x itself.
Tensor scaled_rows(Device& device, const Tensor& x, const Tensor& factors);

}  // namespace bitpress
