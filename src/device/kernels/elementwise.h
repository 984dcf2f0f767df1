#pragma once

#include "device/kernels/math.h"

// An item is a row of the first member. Outputs may be the inputs themselves.

namespace bitpress::kernels {

struct Fill {
  Floats out;
  float value = 0;

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    team.each(out.cols, [&](size_t i) { out[r][i] = value; });
  }
};

// out = a x + b y, or without `y` just a x.
struct Combine {
  Floats out, x, y;
  float a = 1;
  float b = 1;

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    if (!y) return team.each(out.cols, [&](size_t i) { out[r][i] = a * x[r][i]; });
    team.each(out.cols, [&](size_t i) { out[r][i] = a * x[r][i] + b * y[r][i]; });
  }
};

// out = x y, where `y` may have a single column.
struct Multiply {
  Floats out, x, y;

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    const float first = y[r][0];
    if (y.cols == 1) return team.each(out.cols, [&](size_t i) { out[r][i] = x[r][i] * first; });
    team.each(out.cols, [&](size_t i) { out[r][i] = x[r][i] * y[r][i]; });
  }
};

// The dot product of each row of x with that of y.
struct RowDots {
  Floats out, x, y;

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    const float dot = team.sum(x.cols, [&](size_t i) { return x[r][i] * y[r][i]; });
    team.once([&] { out[r][0] = dot; });
  }
};

// Row r of `out` is row index[r] of `x`.
struct Gather {
  Floats out, x;
  const int32_t* index;

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    const float* from = x[index[r]];
    team.each(out.cols, [&](size_t i) { out[r][i] = from[i]; });
  }
};

// Adds row r of `x` to row index[r] of `out`. No index may repeat.
struct ScatterAdd {
  Floats x, out;
  const int32_t* index;

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    float* to = out[index[r]];
    team.each(x.cols, [&](size_t i) { to[i] += x[r][i]; });
  }
};

// f(x) = (x or 1) sigmoid(linear x + cubic x^3)
struct Activation {
  float linear = 1;
  float cubic = 0;
  bool times_x = true;

  static constexpr Activation silu() { return {}; }
  static constexpr Activation gelu_tanh() { return {1.59576912F, 1.59576912F * 0.044715F}; }
  static constexpr Activation logistic() { return {1, 0, false}; }

  BITPRESS_PORTABLE float gate(float x) const { return sigmoid(x * (linear + cubic * x * x)); }
  BITPRESS_PORTABLE float factor(float x) const {
    const float on = times_x ? 1 : 0;
    return on * x + (1 - on);
  }
  BITPRESS_PORTABLE float slope(float x, float gate_of_x) const {
    const float on = times_x ? 1 : 0;
    return gate_of_x * (on + factor(x) * (1 - gate_of_x) * (linear + 3 * cubic * x * x));
  }
};

// out = f(x) y, or without `y` just f(x).
struct Activate {
  Floats out, x, y;
  Activation f;

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    const auto value = [&](size_t i) { return f.factor(x[r][i]) * f.gate(x[r][i]); };
    if (!y) return team.each(out.cols, [&](size_t i) { out[r][i] = value(i); });
    team.each(out.cols, [&](size_t i) { out[r][i] = value(i) * y[r][i]; });
  }
};

struct ActivateGradient {
  Floats dx, dy, dout, x, y;
  Activation f;

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    if (!y) {
      return team.each(
          x.cols, [&](size_t i) { dx[r][i] = dout[r][i] * f.slope(x[r][i], f.gate(x[r][i])); });
    }
    team.each(x.cols, [&](size_t i) {
      const float input = x[r][i];
      const float gate = f.gate(input);
      const float upstream = dout[r][i];
      dx[r][i] = upstream * y[r][i] * f.slope(input, gate);
      dy[r][i] = upstream * f.factor(input) * gate;
    });
  }
};

// Rounds activations to INT8 or FP8 and back, as runtimes do before an 8-bit product. Each `group`
// columns take the scale that just holds them, unless there is a fixed one.
struct RoundActivations {
  Floats out, x;
  size_t group;
  bool fp8;
  float fixed_scale = 0;

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    for (size_t first = 0; first < x.cols; first += group) {
      const size_t count = x.cols - first < group ? x.cols - first : group;
      const float* from = x[r] + first;
      float* to = out[r] + first;
      float scale = fixed_scale;
      if (scale == 0) {
        const float largest = team.max(count, [&](size_t i) { return std::fabs(from[i]); });
        scale = scale_holding(largest, fp8);
      }
      if (fp8) {
        team.each(count, [&](size_t i) { to[i] = round_to_8_bits(from[i] / scale, true) * scale; });
      } else {
        team.each(count,
                  [&](size_t i) { to[i] = round_to_8_bits(from[i] / scale, false) * scale; });
      }
    }
  }
};

// The same for FP4 and MX, whose groups are small. Their scale is a power of two, or with a global
// scale an FP8 number that is divided by that.
struct RoundInSmallGroups {
  Floats out, x;
  size_t group;
  float high;  // the largest level
  Spacing spacing;
  float global_scale = 0;

  BITPRESS_PORTABLE float scale_for(float largest) const {
    if (global_scale == 0) {
      const float power = power_below(float_of(bits_of(largest) + (1 << 21)));
      return at_least(power / power_below(high), 0x1p-126F);
    }
    const float scale = round_to_8_bits(largest / high * global_scale, true);
    return (scale == 0 ? 0.125F : scale) / global_scale;
  }

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    for (size_t first = 0; first < x.cols; first += group) {
      const size_t count = x.cols - first < group ? x.cols - first : group;
      const float* from = x[r] + first;
      float* to = out[r] + first;
      const float scale = scale_for(team.max(count, [&](size_t i) { return std::fabs(from[i]); }));
      team.each(count, [&](size_t i) {
        to[i] = round_to(spacing, clamp(from[i] / scale, -high, high)) * scale;
      });
    }
  }
};

// Column i of `out` is column index[i] of `x`, or zero if there is no such column.
struct GatherColumns {
  Floats out, x;
  const int32_t* index;

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    const auto cols = static_cast<int32_t>(x.cols);
    team.each(out.cols, [&](size_t i) { out[r][i] = index[i] < cols ? x[r][index[i]] : 0; });
  }
};

}  // namespace bitpress::kernels
