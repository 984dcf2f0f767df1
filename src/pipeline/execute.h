#pragma once

#include "bitpress/run.h"
#include "io/output.h"
#include "plan/plan.h"

namespace bitpress {

// Writes and publishes a plan, going on from what an interrupted run of the same plan left.
// Returns how many of the source's bytes that run had done.
uint64_t execute(const Plan& plan, Output& output, const RunOptions& run);

}  // namespace bitpress
