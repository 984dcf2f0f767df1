#pragma once

#include "methods/hessian.h"

namespace bitpress {

// Compresses some rows of a target, given the values that they should stand for. If the source has
// zeros, which must stay, `pruned` holds its rows.
using RowFit = std::function<Fitted(const Target&, const Tensor& wanted, const Tensor& pruned,
                                    const Hessian&)>;

// Keeps what `fit` makes of each target that text reaches. Where the block knows how a layer's
// outputs matter together, its rows go in turns, and each turn also makes up for the errors of
// those before.
void fit_each_layer(Block& block, Statistics statistics, Hessian::Order order, const RowFit& fit);

}  // namespace bitpress
