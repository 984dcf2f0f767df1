#pragma once

#include "calibrate/block.h"
#include "stream/worker.h"

// Between the device's grids and the formats' tiles.

namespace bitpress {

kernels::Grid grid_of(const Layer& layer);

// Scales and lows for these weights from plain rounding, which also checks that they can be stored.
Fitted plain_steps(Device& device, const Job& job, const Tensor& weights);

// What the pipeline writes for a target.
LayerResult to_prepared(Device& device, const Target& target);

}  // namespace bitpress
