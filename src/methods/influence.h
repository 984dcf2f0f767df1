#pragma once

#include "budget/losses.h"
#include "engine/model.h"
#include "plan/calibration.h"

namespace bitpress {

// For every layer that text reaches, or for none if the model has no head. It depends on no budget,
// format or option, and is kept in the user's cache for as long as the checkpoint and the text do
// not change. It fails at once if the device has no room for the `later_work`.
Influence measure_influence(const Source& source, const Calibration& settings, Footprint later_work,
                            const RunOptions& run);

}  // namespace bitpress
