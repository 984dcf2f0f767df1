// The inner loops of the matrix product, compiled once for each Highway target.
//
// Both factors are packed as 32-bit words: an F32, or at Fast precision two 16-bit integers that
// are neighbours along the sum. On x86 one instruction multiplies twice as many of those.
//
//   left   [rows][words]              a row's words are broadcast one by one
//   right  [words][kTileCols]         a panel, read as vectors

#if defined(BITPRESS_DEVICE_PRODUCT_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BITPRESS_DEVICE_PRODUCT_TILE_INL_H
#undef BITPRESS_DEVICE_PRODUCT_TILE_INL_H
#else
#define BITPRESS_DEVICE_PRODUCT_TILE_INL_H
#endif

#include <algorithm>
#include <cmath>
#include <cstring>

#include "codecs/simd-inl.h"
#include "device/device.h"

HWY_BEFORE_NAMESPACE();
namespace bitpress::HWY_NAMESPACE {

// A tile of sums fills three quarters of the registers.
constexpr size_t kTileRows = 6;
constexpr size_t kTileVectors = kLanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr size_t kTileCols = kTileVectors * kLanes;

#undef BITPRESS_HAS_PAIRS
#define BITPRESS_HAS_PAIRS (HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)

// Copies a matrix, or its transpose, into the corner of `to`, and fills the rest with zeros.
HWY_INLINE void arrange(const Floats& from, bool transpose, const Floats& to) {
  const size_t rows = transpose ? from.cols : from.rows;
  const size_t cols = transpose ? from.rows : from.cols;
  const size_t whole_cols = cols / kLanes * kLanes;
  const size_t whole_rows = transpose ? rows / kLanes * kLanes : rows;
  if (transpose) {
    for (size_t c = 0; c < whole_cols; c += kLanes) {
      for (size_t r = 0; r < whole_rows; r += kLanes) {
        VU square[kLanes];
#pragma GCC unroll 16
        for (size_t i = 0; i < kLanes; ++i) square[i] = bits_of(load(from[c + i] + r));
        transpose_square(square);
#pragma GCC unroll 16
        for (size_t i = 0; i < kLanes; ++i) store(float_of(square[i]), to[r + i] + c);
      }
    }
  } else {
    for (size_t r = 0; r < rows; ++r) {
      for (size_t c = 0; c < whole_cols; c += kLanes) store(load(from[r] + c), to[r] + c);
    }
  }
  for (size_t r = whole_cols == to.cols ? whole_rows : 0; r < to.rows; ++r) {
    for (size_t c = r < whole_rows ? whole_cols : 0; c < to.cols; ++c)
      to[r][c] = r >= rows || c >= cols ? 0 : transpose ? from[c][r] : from[r][c];
  }
}

#if BITPRESS_HAS_PAIRS

// A line is scaled to this length, so that no integer, and by Cauchy-Schwarz no sum, overflows.
constexpr float kLineLength = 32700;

// Turns each row of `from`, whole vectors wide, into pairs, and gives its scale.
HWY_INLINE void pair_rows(const Floats& from, const Floats& to, float* scales) {
  const hn::Rebind<int16_t, DF> narrow;
  for (size_t r = 0; r < from.rows; ++r) {
    VF squares = splat(1e-37F);
    for (size_t k = 0; k < from.cols; k += kLanes)
      squares = hn::MulAdd(load(from[r] + k), load(from[r] + k), squares);
    scales[r] = std::sqrt(hn::GetLane(hn::SumOfLanes(DF(), squares))) / kLineLength;
    const VF factor = splat(1 / scales[r]);
    for (size_t k = 0; k < from.cols; k += kLanes) {
      const VU code = bits_of(hn::MulAdd(load(from[r] + k), factor, splat(kRounder)));
      const VI value = hn::BitCast(DI(), code - bits_of(splat(kRounder)));
      hn::StoreU(hn::DemoteTo(narrow, value), narrow, reinterpret_cast<int16_t*>(to[r]) + k);
    }
  }
}

// The same for each column of a panel of an even number of rows.
HWY_INLINE void pair_columns(const Floats& from, float* to, float* scales) {
  for (size_t c = 0; c < kTileCols; c += kLanes) {
    VF even = splat(1e-37F);
    VF odd = splat(0);
    for (size_t k = 0; k < from.rows; k += 2) {
      even = hn::MulAdd(load(from[k] + c), load(from[k] + c), even);
      odd = hn::MulAdd(load(from[k + 1] + c), load(from[k + 1] + c), odd);
    }
    const VF scale = hn::Sqrt(even + odd) / splat(kLineLength);
    store(scale, scales + c);
    const VF factor = splat(1) / scale;
    for (size_t k = 0; k < from.rows; k += 2) {
      const VU low = bits_of(hn::MulAdd(load(from[k] + c), factor, splat(kRounder)));
      const VU high = bits_of(hn::MulAdd(load(from[k + 1] + c), factor, splat(kRounder)));
      store(float_of((low & mask(0xFFFF)) | hn::ShiftLeft<16>(high)), to + k / 2 * kTileCols + c);
    }
  }
}

// VNNI gives the same sums in one instruction. Highway's own target for it would take a further
// copy of every kernel.
inline bool has_vnni() { return HWY_TARGET <= HWY_AVX3 && __builtin_cpu_supports("avx512vnni"); }

template <bool kVnni>
HWY_INLINE VI add_pair_products(VF a, VF b, VI sums) {
  if constexpr (kVnni) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    const hn::Repartition<int16_t, DF> pairs;
    VI unused = hn::Zero(DI());  // x86 keeps every sum in the first vector
    sums = hn::ReorderWidenMulAccumulate(DI(), hn::BitCast(pairs, a), hn::BitCast(pairs, b), sums,
                                         unused);
    asm("" : "+v"(sums.raw));  // or GCC gathers all the products first, and runs out of registers
  }
  return sums;
}
#endif

// Where a tile's sums go.
struct TileTarget {
  Floats out;  // at most kTileRows by kTileCols
  bool add;
  float scale;
  const float* row_scales;  // these two for pairs only
  const float* col_scales;
};

template <bool kPairs, bool kVnni = false>
HWY_NOINLINE void multiply_tile(const float* left, size_t stride, const float* right, size_t words,
                                const TileTarget& target) {
  const Floats out = target.out;
  using Sums = std::conditional_t<kPairs, DI, DF>;
  hn::Vec<Sums> sums[kTileRows][kTileVectors];
#pragma GCC unroll 8
  for (size_t r = 0; r < kTileRows; ++r) {
#pragma GCC unroll 4
    for (size_t v = 0; v < kTileVectors; ++v) sums[r][v] = hn::Zero(Sums());
    __builtin_prefetch(out[r], 1);
  }
#pragma GCC unroll 4
  for (size_t k = 0; k < words; ++k) {
    VF columns[kTileVectors];
#pragma GCC unroll 4
    for (size_t v = 0; v < kTileVectors; ++v) columns[v] = load(right + k * kTileCols + v * kLanes);
#pragma GCC unroll 8
    for (size_t r = 0; r < kTileRows; ++r) {
      float word = 0;
      std::memcpy(&word, left + r * stride + k, sizeof word);
#pragma GCC unroll 4
      for (size_t v = 0; v < kTileVectors; ++v) {
#if BITPRESS_HAS_PAIRS
        if constexpr (kPairs)
          sums[r][v] = add_pair_products<kVnni>(splat(word), columns[v], sums[r][v]);
#endif
        if constexpr (!kPairs) sums[r][v] = hn::MulAdd(splat(word), columns[v], sums[r][v]);
      }
    }
  }

#if BITPRESS_HAS_PAIRS
  if constexpr (kPairs) {
    // Without this GCC keeps a second copy of each sum for what follows, and spills it at every
    // step.
#pragma GCC unroll 8
    for (auto& row : sums) {
#pragma GCC unroll 4
      for (auto& sum : row) asm("" : "+v"(sum.raw));
    }
  }
#endif
  float edge[kTileRows][kTileCols];
  const bool whole = out.rows == kTileRows && out.cols == kTileCols;
#pragma GCC unroll 8
  for (size_t r = 0; r < kTileRows; ++r) {
#pragma GCC unroll 4
    for (size_t v = 0; v < kTileVectors; ++v) {
      VF value = hn::BitCast(DF(), sums[r][v]);
      if constexpr (kPairs) {
        value = hn::ConvertTo(DF(), sums[r][v]) * splat(target.row_scales[r]) *
                load(target.col_scales + v * kLanes);
      }
      float* to = (whole ? out[r] : edge[r]) + v * kLanes;
      store(hn::MulAdd(value, splat(target.scale), whole && target.add ? load(to) : splat(0)), to);
    }
  }
  if (whole) return;
  for (size_t r = 0; r < out.rows; ++r) {
    for (size_t c = 0; c < out.cols; ++c) out[r][c] = edge[r][c] + (target.add ? out[r][c] : 0);
  }
}

}  // namespace bitpress::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
