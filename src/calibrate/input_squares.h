#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "calibrate/calibration_set.h"

// The plain sums that an imatrix holds. Unlike InputStatistics, they take every token as it is.

namespace bitpress {

struct InputSquares {
  std::vector<float> sums;  // of each input's square
  size_t tokens = 0;
};

// Gets some more tokens' sums for one block's layers or the head, by the weights' names.
using TakeSquares = std::function<void(const std::map<std::string, InputSquares>&)>;

constexpr std::string_view kMeasuring = "measuring";  // the stage

void measure_input_squares(const CalibrationSet& sample, const RunOptions& run,
                           const TakeSquares& take);
Cost input_squares_cost(const CalibrationSet& sample);

}  // namespace bitpress
