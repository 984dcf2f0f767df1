#pragma once

#include <cfloat>

#include "base/dtype.h"

#ifdef __CUDACC__
#define BITPRESS_PORTABLE __host__ __device__
#else
#define BITPRESS_PORTABLE
#endif

// A codec's numbers as plain data, which a device's kernels can take as arguments.

namespace bitpress {

// Adding this to a small number, and taking it off again, rounds the number half to even.
constexpr float kRounder = 12582912.0F;

// The distance between neighbouring numbers: `relative` times the power of two below them, but at
// least `least`. By default, that of whole numbers.
struct Spacing {
  float relative = 0;
  float least = 1;
};

// The values that codes stand for, before the zero point and the scale: those with this spacing
// from `low` to `high`, or if there is a table, its entries, which rise from `low` to `high`.
struct Levels {
  float low, high;
  Spacing spacing;
  int table_size = 0;
  float table[16] = {};
};

constexpr Levels kInt8Levels{-128, 127};
constexpr Levels kFp8Levels{-448, 448, {0x1p-3F, 0x1p-9F}};  // E4M3

// The scales that a format can store.
struct ScaleType {
  static constexpr float kUsualLeast = 168.0F / (1 << 24);  // 1e-5 in F16, AutoRound's floor

  static constexpr ScaleType of(DType dtype, float least = kUsualLeast) {
    if (dtype == DType::F16) return {{0x1p-10F, 0x1p-24F}, kUsualLeast, 65504};
    return {dtype == DType::BF16 ? Spacing{0x1p-7F, 0x1p-133F} : Spacing{0, 0}, least, FLT_MAX};
  }

  Spacing spacing;
  float least, largest;  // in magnitude
};

// Groups of integers from -half to half - 1.
struct Integers {
  float half;
  bool symmetric;
  bool positive_scales;  // which kernels that multiply integers are tested with
  ScaleType scales;
};

}  // namespace bitpress
