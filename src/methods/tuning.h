#pragma once

#include "base/random.h"
#include "calibrate/block.h"

// What the methods that follow a gradient share.

namespace bitpress {

// The rate of a kernels::Adam at a step, counted from 1.
float adam_rate(int step, double rate);

// Batches of the first `sequences`, in a new order for each time through them.
class Shuffler {
 public:
  Shuffler(size_t sequences, size_t batch, uint64_t seed);
  std::span<const size_t> next();

 private:
  std::vector<size_t> order_;
  size_t batch_;
  size_t taken_;
  Random random_;
};

// The squared error of our side against the source's outputs, without each sequence's last token.
// Weights that want a gradient get it. With a `metric`, a token's error e counts as e' metric e,
// relative to the token's length as the next norm sees it.
double run_loss(Block& block, std::span<const size_t> sequences, const Tensor& metric = {});

}  // namespace bitpress
