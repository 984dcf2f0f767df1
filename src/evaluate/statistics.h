#pragma once

#include "bitpress/evaluate.h"
#include "evaluate/score.h"

namespace bitpress {

// The figures that the scores alone give.
Evaluation summarize(const Scores& scores);

}  // namespace bitpress
