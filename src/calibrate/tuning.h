#pragma once

#include "base/random.h"
#include "calibrate/block.h"

// What the methods that follow a gradient share.

namespace bitpress {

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

enum class BlockLoss {
  Plain,     // squared error, without each sequence's last token
  Relative,  // the same with each token's error relative to its length, as the next norm sees it
};

// The loss of our side against the source's outputs. Weights that want a gradient get it.
double run_loss(Block& block, std::span<const size_t> sequences, BlockLoss kind);

}  // namespace bitpress
