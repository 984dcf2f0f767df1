#pragma once

#include "device/kernels/math.h"

namespace bitpress::kernels {

// What a scheme allows a group's weights to be: its scale times a whole number of steps, from the
// group's `low` to `low + levels`; or times an FP8 number.
struct Grid {
  size_t group = 0;  // columns; the last of a row may have fewer
  float levels = 0;
  bool symmetric = true;
  bool fp8 = false;
  // The type that stores scales.
  float scale_rounder = 0;  // 1.5 times 2 to the power of the bits that it has less than F32
  float least_exponent = 0;
  float largest_scale = 0;

  struct Range {
    float low, high;  // of the weights, and zero
  };
  struct Steps {
    float scale, low;
  };

  BITPRESS_PORTABLE float step(float value, float low) const {
    return round_even(clamp(value, low, low + levels));
  }

  BITPRESS_PORTABLE float storable(float scale) const {
    const float size = clamp(std::fabs(scale), 168.0F / (1 << 24), largest_scale);
    const float rounder =
        at_least(float_of(bits_of(size) & 0x7F800000), least_exponent) * scale_rounder;
    return std::copysign((size + rounder) - rounder, scale);
  }

  // The steps that just hold a range. A symmetric grid has one more below zero than above, which
  // the scale's sign gives to the longer side.
  BITPRESS_PORTABLE Steps holding(Range range) const {
    const float half = (levels + 1) / 2;
    if (symmetric)
      return {storable(-(range.high < -range.low ? range.low : range.high) / half), -half};
    const float scale = storable((range.high - range.low) / levels);
    return {scale, -at_most(round_even(-range.low / scale), levels)};
  }

  template <class Team>
  BITPRESS_PORTABLE static Range range_of(Team team, const float* w, size_t n) {
    return {-at_least(team.max(n, [&](size_t i) { return -w[i]; }), 0),
            at_least(team.max(n, [&](size_t i) { return w[i]; }), 0)};
  }

  // Calls visit(index, first column, columns) for each group of a row.
  template <class Visit>
  BITPRESS_PORTABLE void each_group(size_t cols, const Visit& visit) const {
    for (size_t g = 0, first = 0; first < cols; ++g, first += group)
      visit(g, first, cols - first < group ? cols - first : group);
  }
};

// For each group, the steps with the least error, weighted by column. An item is a row.
struct SearchSteps {
  Floats scales, lows;  // [rows, groups]
  Floats weights, importance;
  Grid grid;
  float narrowest;  // the share of the range that the last candidate holds

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    constexpr int kTries = 32;
    constexpr float kWidest = 1.12F;
    grid.each_group(weights.cols, [&](size_t g, size_t first, size_t n) {
      const float* w = weights[r] + first;
      const Grid::Range range = Grid::range_of(team, w, n);
      Grid::Steps best = grid.holding(range);
      float least = INFINITY;
      for (int attempt = 0; attempt < kTries; ++attempt) {
        const float share = kWidest + (narrowest - kWidest) * attempt / (kTries - 1);
        const Grid::Steps steps = grid.holding({range.low * share, range.high * share});
        const float inverse = 1 / steps.scale;
        const float loss = team.sum(n, [&](size_t i) {
          const float error = w[i] - steps.scale * grid.step(w[i] * inverse, steps.low);
          return importance[0][first + i] * error * error;
        });
        if (loss < least) best = steps;
        least = at_most(loss, least);
      }
      team.once([&] {
        scales[r][g] = best.scale;
        lows[r][g] = best.low;
      });
    });
  }
};

}  // namespace bitpress::kernels
