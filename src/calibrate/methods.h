#pragma once

#include "calibrate/block.h"

// Each method gives some of a block's targets their `fitted` weights.

namespace bitpress {

void gptq(Block& block, const Calibration& settings);
void signround(Block& block, const Calibration& settings);
void wanda(Block& block, const Calibration& settings);
void sparsegpt(Block& block, const Calibration& settings);
void best_rounding(Block& block, const Calibration& settings);
void best_pruning(Block& block, const Calibration& settings);

// GPTQ on the source's inputs alone.
void uncorrected_gptq(Block& block);
// SparseGPT that also makes up for the earlier layers' errors.
void corrected_sparsegpt(Block& block);

}  // namespace bitpress
