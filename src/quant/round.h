#pragma once

#include <span>

#include "quant/scheme.h"
#include "quant/tile.h"

namespace bitpress {

// How a group's scale is chosen. With no candidates it is plain rounding: the range just fits.
struct ScaleSearch {
  // Each stretches the weights by its factor before rounding; above 1, the largest are clipped.
  std::span<const float> candidates;
  // What an error in each column costs. Empty: all the same.
  std::span<const float> importance;
};

// The candidates of the `search` method for a scheme.
std::span<const float> search_candidates(const Scheme& scheme);

enum class RoundResult { Ok, NotFinite, ScaleOutOfRange };

// Rounds BF16, F16 or F32 rows into `tile`. The rows must start at a multiple of the scheme's
// block_rows. Blocks of several rows always take the plain scale.
[[nodiscard]] RoundResult round_rows(const Rows& weights, const Scheme& scheme,
                                     const ScaleSearch& search, Tile& tile);

}  // namespace bitpress
