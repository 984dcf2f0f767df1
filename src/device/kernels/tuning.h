#pragma once

#include "device/kernels/grid.h"

// One step of each way to tune a layer: from the gradient of its weights to their next values. An
// item is a row. Without a gradient, a kernel only writes the weights.

namespace bitpress::kernels {

BITPRESS_PORTABLE inline float sign_of(float x) {
  return (x > 0 ? 1.0F : 0.0F) - (x < 0 ? 1.0F : 0.0F);
}

// A weight is rounded after an offset, on the grid that holds a share of each end of its group's
// range. The gradient passes straight through the rounding, and only its sign counts.
struct SignRoundStep {
  Floats out, scales, lows;
  Floats source, gradient;
  Floats offsets, low_shares, high_shares;
  Grid grid;
  float rate = 0;
  float range_rate = 0;

  BITPRESS_PORTABLE Grid::Range held(size_t r, size_t g, Grid::Range range) const {
    return {range.low * low_shares[r][g], range.high * high_shares[r][g]};
  }

  template <class Team>
  BITPRESS_PORTABLE void update(Team team, size_t r, size_t g, size_t first, size_t n,
                                Grid::Range range) const {
    const float* w = source[r] + first;
    const float* d = gradient[r] + first;
    float* v = offsets[r] + first;
    const Grid::Range ends = held(r, g, range);
    const Grid::Steps steps = grid.holding(ends);
    const auto inside = [&](float x) {
      return round_even(x) == grid.step(x, steps.low) ? 1.0F : 0.0F;
    };
    const float clipped = grid.symmetric ? 0 : team.sum(n, [&](size_t i) {
      return d[i] * (1 - inside(w[i] / steps.scale + v[i]));
    });
    const float move = rate * sign_of(steps.scale);
    float dscale = team.sum(n, [&](size_t i) {
      const float x = w[i] / steps.scale;
      const float passes = inside(x + v[i]);
      const float term = d[i] * (grid.step(x + v[i], steps.low) - passes * x);
      v[i] -= w[i] == 0 ? 0 : move * passes * sign_of(d[i]);  // a pruned weight stays zero
      return term;
    });
    // Clipped weights move with the zero point, which follows the scale and the low end.
    dscale -= clipped * ends.low / steps.scale;
    const bool low_leads = ends.high < -ends.low;
    const float dlow = grid.symmetric ? (low_leads ? -dscale : 0) : clipped - dscale / grid.levels;
    const float dhigh = grid.symmetric ? (low_leads ? 0 : -dscale) : dscale;
    team.once([&] {
      low_shares[r][g] = clamp(low_shares[r][g] - range_rate * sign_of(dlow * range.low), 0, 1);
      high_shares[r][g] = clamp(high_shares[r][g] - range_rate * sign_of(dhigh * range.high), 0, 1);
    });
  }

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    grid.each_group(source.cols, [&](size_t g, size_t first, size_t n) {
      const float* w = source[r] + first;
      const Grid::Range range = Grid::range_of(team, w, n);
      if (gradient) update(team, r, g, first, n, range);
      const Grid::Steps steps = grid.holding(held(r, g, range));
      team.each(n, [&](size_t i) {
        out[r][first + i] =
            steps.scale * grid.step(w[i] / steps.scale + offsets[r][first + i], steps.low);
      });
      team.once([&] {
        scales[r][g] = steps.scale;
        lows[r][g] = steps.low;
      });
    });
  }
};

// Adam's running means. The caller's rate corrects their start from zero.
struct Adam {
  static constexpr float kMeanDecay = 0.9F;
  static constexpr float kSquareDecay = 0.99F;

  Floats means, squares;
  float rate = 0;

  BITPRESS_PORTABLE float change(size_t r, size_t i, float gradient) const {
    const float mean = kMeanDecay * means[r][i] + (1 - kMeanDecay) * gradient;
    const float square =
        kSquareDecay * squares[r][i] + (1 - kSquareDecay) * gradient * gradient + 1e-30F;
    means[r][i] = mean;
    squares[r][i] = square;
    return -rate * mean / std::sqrt(square);
  }
};

// Tunes each group's scale, at a rate relative to itself. The codes stay.
struct RefineScales {
  Floats out, scales;  // `out` may be empty
  Floats start, start_scales, gradient;
  Floats gains;  // like the scales: how far each has grown
  Adam adam;
  Grid grid;

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    grid.each_group(start.cols, [&](size_t g, size_t first, size_t n) {
      const float* w = start[r] + first;
      const float dgain = team.sum(n, [&](size_t i) { return gradient[r][first + i] * w[i]; });
      team.once([&] {
        gains[r][g] += adam.change(r, g, dgain);
        scales[r][g] = grid.storable(gains[r][g] * start_scales[r][g]);
      });
      if (!out) return;
      const float scale = scales[r][g];
      const float inverse = 1 / start_scales[r][g];
      team.each(n, [&](size_t i) { out[r][first + i] = scale * round_even(w[i] * inverse); });
    });
  }
};

// The weights that a byte for each one's steps stands for.
struct ScaleSteps {
  Floats out, scales;
  const int8_t* steps;  // like `out`, without gaps
  Grid grid;

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    grid.each_group(out.cols, [&](size_t g, size_t first, size_t n) {
      float* __restrict to = out[r] + first;
      const int8_t* __restrict from = steps + r * out.cols + first;
      const float scale = scales[r][g];
      team.each(n, [=](size_t i) { to[i] = scale * from[i]; });
    });
  }
};

// Tunes the weights that were not zero at the start, at a rate relative to their row's.
struct RefineKept {
  Floats out, start, gradient;
  Adam adam;

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    const size_t n = out.cols;
    const float size =
        std::sqrt(team.sum(n, [&](size_t i) { return start[r][i] * start[r][i]; }) / n);
    team.each(n, [&](size_t i) {
      out[r][i] += (start[r][i] != 0 ? size : 0) * adam.change(r, i, gradient[r][i]);
    });
  }
};

}  // namespace bitpress::kernels
