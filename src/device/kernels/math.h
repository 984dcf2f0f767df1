#pragma once

#include <cmath>
#include <cstring>

#include "codecs/scalar.h"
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

using namespace scalar;

// Runtimes round activations to INT8 or FP8.
BITPRESS_PORTABLE inline float round_to_8_bits(float value, bool fp8) {
  constexpr Levels kInt8 = kInt8Levels;  // copies, which device code may refer to
  constexpr Levels kFp8 = kFp8Levels;
  return fp8 ? nearest(kFp8, value, 0) : nearest(kInt8, value, 0);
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
