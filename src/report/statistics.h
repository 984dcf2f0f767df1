#pragma once

#include "bitpress/evaluate.h"
#include "engine/score.h"

namespace bitpress {

// The figures that the scores alone give.
Evaluation summarize(const Scores& scores);

}  // namespace bitpress
