#pragma once

#include <array>
#include <optional>
#include <span>

#include "codecs/scheme.h"
#include "codecs/tile.h"

namespace bitpress {

// Each candidate stretches the weights by its factor before rounding; above 1, the largest are
// clipped.
constexpr size_t kCandidates = 6;
using Stretches = std::array<float, kCandidates>;

// Those of the `search` method for a scheme.
Stretches search_stretches(const Scheme& scheme);

// How a group's scale is chosen. By default it is plain rounding: the range just fits.
struct ScaleSearch {
  std::optional<Stretches> stretches;
  std::span<const float> importance;  // what an error in each column costs; empty: all the same
};

enum class RoundResult { Ok, NotFinite, ScaleOutOfRange };

// Rounds BF16, F16 or F32 rows into `tile`. The rows must start at a multiple of the scheme's
// block_rows. Blocks of several rows always take the plain scale.
[[nodiscard]] RoundResult round_rows(const Rows& weights, const Scheme& scheme,
                                     const ScaleSearch& search, Tile& tile);

}  // namespace bitpress
