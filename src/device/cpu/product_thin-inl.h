// Products with so few rows that packing the right factor would take longer than using it, as when
// a model writes text. A row's result does not depend on the other rows.

#if defined(BITPRESS_DEVICE_PRODUCT_THIN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BITPRESS_DEVICE_PRODUCT_THIN_INL_H
#undef BITPRESS_DEVICE_PRODUCT_THIN_INL_H
#else
#define BITPRESS_DEVICE_PRODUCT_THIN_INL_H
#endif

#include <algorithm>

#include "codecs/simd-inl.h"
#include "device/device.h"

HWY_BEFORE_NAMESPACE();
namespace bitpress::HWY_NAMESPACE {

constexpr size_t kThinCols = 192;  // for a thread at a time

HWY_INLINE bool is_thin(const Product& p) {
  const size_t most_rows = p.b.transposed ? 32 : p.b.is_bf16 ? 0 : 1;
  return !p.a.transposed && p.out.rows <= most_rows && may_be_thin(p.precision);
}

// A vector of a row's numbers, from the k-th on.
template <bool kBf16>
HWY_INLINE VF load_weights(const float* row, size_t k) {
  if constexpr (!kBf16) return load(row + k);
  const hn::Rebind<uint16_t, DF> halves;
  const auto narrow = hn::LoadU(halves, reinterpret_cast<const uint16_t*>(row) + k);
  return float_of(hn::ShiftLeft<16>(hn::PromoteTo(DU(), narrow)));
}

HWY_INLINE void put(const Product& p, size_t row, size_t col, float sum) {
  p.out[row][col] = p.scale * sum + (p.add ? p.out[row][col] : 0);
}

// The dot products of kRows rows of a with three of b's, as far as there are any before `end`.
template <size_t kRows, bool kBf16>
HWY_INLINE void dot_rows(const Product& p, size_t row, size_t col, size_t end) {
  const Floats a = p.a.matrix.row_range(row, kRows);
  const float* b[3];
  VF sums[kRows][3];
#pragma GCC unroll 4
  for (size_t c = 0; c < 3; ++c) {
    b[c] = p.b.matrix[std::min(col + c, end - 1)];
#pragma GCC unroll 4
    for (size_t r = 0; r < kRows; ++r) sums[r][c] = splat(0);
  }
  const size_t whole = a.cols / kLanes * kLanes;
  // Weights come from main memory. Each pass over these rows fetches one of the next three.
  const float* next = p.b.matrix[std::min(col + 3 + row / kRows % 3, p.b.matrix.rows - 1)];
  for (size_t k = 0; k < whole; k += kLanes) {
    __builtin_prefetch(next + (kBf16 ? k / 2 : k), 0, 2);
    const VF weights[3] = {load_weights<kBf16>(b[0], k), load_weights<kBf16>(b[1], k),
                           load_weights<kBf16>(b[2], k)};
#pragma GCC unroll 4
    for (size_t r = 0; r < kRows; ++r) {
      const VF inputs = load(a[r] + k);
#pragma GCC unroll 4
      for (size_t c = 0; c < 3; ++c) sums[r][c] = hn::MulAdd(inputs, weights[c], sums[r][c]);
    }
  }
  float totals[kRows][3];
#pragma GCC unroll 4
  for (size_t r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (size_t c = 0; c < 3; ++c) totals[r][c] = hn::GetLane(hn::SumOfLanes(DF(), sums[r][c]));
  }
  for (size_t r = 0; r < kRows; ++r) {
    for (size_t c = 0; c < 3 && col + c < end; ++c) {
      for (size_t k = whole; k < a.cols; ++k)
        totals[r][c] += a[r][k] * hn::GetLane(load_weights<kBf16>(b[c], k));
      put(p, row + r, col + c, totals[r][c]);
    }
  }
}

// One row of a weighs the rows of b.
HWY_INLINE void mix_rows(const Product& p, size_t col, size_t end) {
  const float* a = p.a.matrix.data;
  const Floats b = p.b.matrix;
  for (; col + 4 * kLanes <= end; col += 4 * kLanes) {
    VF sums[4] = {splat(0), splat(0), splat(0), splat(0)};
    for (size_t k = 0; k < b.rows; ++k) {
#pragma GCC unroll 4
      for (size_t v = 0; v < 4; ++v)
        sums[v] = hn::MulAdd(splat(a[k]), load(b[k] + col + v * kLanes), sums[v]);
    }
    float totals[4 * kLanes];
#pragma GCC unroll 4
    for (size_t v = 0; v < 4; ++v) store(sums[v], totals + v * kLanes);
    for (size_t c = 0; c < 4 * kLanes; ++c) put(p, 0, col + c, totals[c]);
  }
  for (; col < end; ++col) {
    float sum = 0;
    for (size_t k = 0; k < b.rows; ++k) sum += a[k] * b[k][col];
    put(p, 0, col, sum);
  }
}

template <bool kBf16>
HWY_NOINLINE void dot_all_rows(const Product& p, size_t first, size_t end) {
  for (size_t col = first; col < end; col += 3) {
    size_t row = 0;
    for (; row + 4 <= p.out.rows; row += 4) dot_rows<4, kBf16>(p, row, col, end);
    for (; row < p.out.rows; ++row) dot_rows<1, kBf16>(p, row, col, end);
  }
}

// Makes kThinCols columns of the result.
inline HWY_NOINLINE void multiply_thin(const Product& p, size_t first) {
  const size_t end = std::min(first + kThinCols, p.out.cols);
  if (!p.b.transposed) return mix_rows(p, first, end);
  (p.b.is_bf16 ? dot_all_rows<true> : dot_all_rows<false>)(p, first, end);
}

}  // namespace bitpress::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
