#pragma once

#include <functional>

#include "calibrate/block.h"

namespace bitpress {

// Calls `fit` for each input that text reaches. It may free the sums once it has used them.
void each_input(Block& block, Statistics wanted, const std::function<void(InputStatistics&)>& fit);

// Adds what a pass shows of a target to the block's `moments`.
void add_moments(Block& block, const Pass::LayerInput& seen);

}  // namespace bitpress
