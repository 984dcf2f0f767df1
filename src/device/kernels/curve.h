#pragma once

#include "device/kernels/math.h"

namespace bitpress::kernels {

// A function of each number by itself.
struct Curve {
  enum class Kind : uint8_t { Clamp, SoftCap, SquaredRelu, Gelu, Reciprocal };

  static constexpr Curve clamp(float low, float high, float then_add = 0) {
    return {Kind::Clamp, low, high, then_add};
  }
  static constexpr Curve soft_cap(float cap) {
    return {Kind::SoftCap, -cap, cap};
  }  // cap tanh(x / cap)

  Kind kind;
  float low = 0, high = 0, offset = 0;
};

// Without the cancellation near zero that 2 sigmoid(2x) - 1 has.
BITPRESS_PORTABLE inline float hyperbolic_tangent(float x) {
  const float s = x * x;
  const float series =
      x * (1 + s * (-1.0F / 3 + s * (2.0F / 15 + s * (-17.0F / 315 + s * (62.0F / 2835)))));
  return s < 0.09F ? series : 2 * sigmoid(2 * x) - 1;
}

// out = f(x), or given `dout`, the gradient f'(x) dout. An item is a row.
struct ApplyCurve {
  Floats out, x;
  Curve f;
  Floats dout;

  template <class Team, class Value, class Slope>
  BITPRESS_PORTABLE void map(Team team, size_t r, const Value& value, const Slope& slope) const {
    if (!dout) return team.each(out.cols, [&](size_t i) { out[r][i] = value(x[r][i]); });
    team.each(out.cols, [&](size_t i) { out[r][i] = slope(x[r][i]) * dout[r][i]; });
  }

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    const auto tanh = [&](float v) { return hyperbolic_tangent(v / f.high); };
    const auto normal_below = [](float v) { return 0.5F * std::erfc(-0.70710678F * v); };
    switch (f.kind) {
      case Curve::Kind::Clamp:
        return map(
            team, r, [&](float v) { return clamp(v, f.low, f.high) + f.offset; },
            [&](float v) { return v == clamp(v, f.low, f.high) ? 1.0F : 0.0F; });
      case Curve::Kind::SoftCap:
        return map(
            team, r, [&](float v) { return f.high * tanh(v); },
            [&](float v) { return 1 - tanh(v) * tanh(v); });
      case Curve::Kind::SquaredRelu:
        return map(
            team, r, [](float v) { return v * at_least(v, 0); },
            [](float v) { return 2 * at_least(v, 0); });
      case Curve::Kind::Gelu:
        return map(
            team, r, [&](float v) { return v * normal_below(v); },
            [&](float v) { return normal_below(v) + 0.39894228F * v * exponential(-v * v / 2); });
      case Curve::Kind::Reciprocal:
        return map(
            team, r, [](float v) { return 1 / (v + 1e-20F); },
            [](float v) { return -1 / (v * v + 1e-30F); });
    }
  }
};

}  // namespace bitpress::kernels
