#pragma once

#include "calibrate/calibrator.h"

namespace bitpress {

// Tunes the scales of all blocks together, on the KL from the source's predictions. Each step takes
// one window forward and back, a block at a time, so memory does not grow with the model's depth.
std::unique_ptr<FinalStage> make_distiller(const Model& model, const std::vector<BlockJobs>& blocks,
                                           const CalibrationSet& sample);

}  // namespace bitpress
