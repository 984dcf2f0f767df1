#pragma once

#include <span>
#include <string>
#include <unordered_map>

#include "bitpress/run.h"
#include "budget/menu.h"

namespace bitpress {

// By layer name, the KL at the model's output that comes from rounding it to its probe_scheme().
using Influence = std::unordered_map<std::string, double>;

Scheme probe_scheme(size_t cols);

// Gives each option its loss: for each layer, the relative squared error of its weights, times what
// such an error costs there. Where `influence` does not tell, the layer's role does; the result
// counts those layers.
uint64_t predict_losses(const Source& source, std::span<LayerSet> sets, const Influence& influence,
                        const RunOptions& run);

}  // namespace bitpress
