#pragma once

#include <algorithm>
#include <cstdint>

#include "codecs/levels.h"

// FP4's numbers. A code is the number's four bits: its sign, and the index of its magnitude.

namespace bitpress {

constexpr float kE2M1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
constexpr Levels kE2M1Levels{-6, 6, {.relative = 0.5F, .least = 0.5F}};

inline void encode_e2m1(const float* levels, int8_t* codes, size_t count) {
  for (size_t i = 0; i < count; ++i)
    codes[i] = static_cast<int8_t>(std::ranges::find(kE2M1, levels[i]) - kE2M1);
}

inline void decode_e2m1(const int8_t* codes, float* levels, size_t count) {
  for (size_t i = 0; i < count; ++i) levels[i] = kE2M1[codes[i] & 15];
}

}  // namespace bitpress
