#pragma once

#include "engine/model.h"

namespace bitpress {

// Adds a slice of logits to the logarithm of each row's total. Gives the slice's shares of those.
std::vector<float> add_to_totals(Device& device, const Floats& logits,
                                 std::span<double> log_totals);

// The KL from the source's predictions to ours, summed over tokens.
struct Divergence {
  double kl = 0;
  Tensor gradient;  // for our states
};

// From both models' states after the last block. Each slice of the head is loaded once.
Divergence divergence(const Model& model, const Tensor& source_states, const Tensor& our_states);

}  // namespace bitpress
