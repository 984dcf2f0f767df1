#pragma once

#include <cmath>
#include <cstring>

#include "device/tensor.h"

// A kernel is a struct of arguments with one body for every device. It is called for each item,
// usually a row, and a `team` shares out the item's loops: the lanes of a vector, or of a warp.
//
//   team.each(n, f)    calls f(i) for each i below n, in any order
//   team.sum(n, f)     the same, and returns the sum of the results; team.max likewise
//   team.once(f)       calls f() in one lane
//
// The functions here have no branches and no library calls, so that those loops vectorize.

namespace bitpress::kernels {

BITPRESS_PORTABLE inline uint32_t bits_of(float value) {
  uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

BITPRESS_PORTABLE inline float float_of(uint32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// A NaN in `value` comes through.
BITPRESS_PORTABLE inline float at_least(float value, float low) {
  return value < low ? low : value;
}
BITPRESS_PORTABLE inline float at_most(float value, float high) {
  return value > high ? high : value;
}
BITPRESS_PORTABLE inline float clamp(float value, float low, float high) {
  return at_most(at_least(value, low), high);
}

// Adding this leaves a small number, rounded half to even, in the low bits of the sum.
constexpr float kRounder = 12582912.0F;
BITPRESS_PORTABLE inline float round_even(float value) { return (value + kRounder) - kRounder; }

// The nearest E4M3 number.
BITPRESS_PORTABLE inline float round_to_fp8(float value) {
  const float held = clamp(value, -448, 448);
  const float rounder = at_least(float_of(bits_of(held) & 0x7F800000), 1.0F / 64) * 1572864.0F;
  return (held + rounder) - rounder;
}

// The scale at which 8 bits just hold a value.
BITPRESS_PORTABLE inline float scale_holding(float largest, bool fp8) {
  return at_least(largest, 1e-10F) / (fp8 ? 448.0F : 127.0F);
}

// Within two units of the last place. It is 0 below -80, as subnormals are slow, and stops at 1e38.
BITPRESS_PORTABLE inline float exponential(float value) {
  const float x = clamp(value, -80, 88);
  const float shifted = x * 1.44269504F + kRounder;
  const float n = shifted - kRounder;
  const float r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
  const float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
  const float series = 1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * tail)));
  const float result = series * float_of((bits_of(shifted) + 127) << 23);
  return value < -80 ? 0 : result;
}

BITPRESS_PORTABLE inline float sigmoid(float x) { return 1 / (1 + exponential(-x)); }

}  // namespace bitpress::kernels
