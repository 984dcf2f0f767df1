#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace bitpress {

struct Offer {
  int64_t bytes = 0;
  double loss = 0;
};

// The index of one offer from each group, such that their losses have the least sum whose bytes fit
// the capacity. The smallest offers must fit.
std::vector<size_t> solve_knapsack(const std::vector<std::vector<Offer>>& groups, int64_t capacity);

}  // namespace bitpress
