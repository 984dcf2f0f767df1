// A panel is kLanes rows of a matrix, transposed so that each column is one vector:
//
//   matrix   a0 a1 a2 ...        panel   [a0 b0 c0 ...] [a1 b1 c1 ...] [a2 b2 c2 ...] ...
//            b0 b1 b2 ...
//
// Each lane then works on a group of its own, adding in column order. No sum crosses lanes, so the
// result does not depend on how many lanes there are.

#if defined(BITPRESS_CODECS_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BITPRESS_CODECS_PANEL_INL_H
#undef BITPRESS_CODECS_PANEL_INL_H
#else
#define BITPRESS_CODECS_PANEL_INL_H
#endif

#include <algorithm>
#include <cstring>

#include "codecs/simd-inl.h"
#include "codecs/tile.h"

HWY_BEFORE_NAMESPACE();
namespace bitpress::HWY_NAMESPACE {

// Loads and stores go by whole squares, so a panel needs room for this many more columns.
constexpr size_t kPanelSlack = 4 * kLanes;

template <DType kType>
HWY_INLINE void load_square(const std::byte* from, size_t stride, float* panel) {
  VU square[kLanes];
#pragma GCC unroll 16
  for (size_t i = 0; i < kLanes; ++i) {
    square[i] = hn::LoadU(DU(), reinterpret_cast<const uint32_t*>(from + i * stride));
  }
  transpose_square(square);
#pragma GCC unroll 16
  for (size_t i = 0; i < kLanes; ++i) {
    if constexpr (kType == DType::F32) {
      store(float_of(square[i]), panel + i * kLanes);
    } else if constexpr (kType == DType::BF16) {
      store(from_bf16(square[i]), panel + 2 * i * kLanes);
      store(float_of(square[i] & mask(0xFFFF0000)), panel + (2 * i + 1) * kLanes);
    } else {
      store(from_f16(square[i]), panel + 2 * i * kLanes);
      store(from_f16(hn::ShiftRight<16>(square[i])), panel + (2 * i + 1) * kLanes);
    }
  }
}

template <DType kType>
void load_panel_as(const Rows& from, size_t row, size_t col, size_t cols, float* panel) {
  constexpr size_t kBytes = kType == DType::F32 ? 4 : 2;
  constexpr size_t kStep = 4 * kLanes / kBytes;
  const size_t rows = std::min(kLanes, from.rows - row);
  for (size_t k = col; k < col + cols; k += kStep, panel += kStep * kLanes) {
    const std::byte* square = from.row(row) + k * kBytes;
    size_t stride = from.stride;
    std::byte padded[kLanes][4 * kLanes];
    if (rows < kLanes || k + kStep > from.cols) {
      std::memset(padded, 0, sizeof padded);
      for (size_t i = 0; i < rows && k < from.cols; ++i) {
        std::memcpy(padded[i], square + i * stride, std::min(kStep, from.cols - k) * kBytes);
      }
      square = padded[0];
      stride = sizeof padded[0];
    }
    load_square<kType>(square, stride, panel);
  }
}

// Whatever lies outside the matrix reads as zero.
HWY_INLINE void load_panel(const Rows& from, size_t row, size_t col, size_t cols, float* panel) {
  if (from.dtype == DType::BF16) return load_panel_as<DType::BF16>(from, row, col, cols, panel);
  if (from.dtype == DType::F16) return load_panel_as<DType::F16>(from, row, col, cols, panel);
  load_panel_as<DType::F32>(from, row, col, cols, panel);
}

// Stores the lowest byte of each element of a panel as the tile's codes.
HWY_INLINE void store_codes(const float* panel, size_t row, size_t col, size_t cols, Tile& tile) {
  constexpr size_t kStep = 4 * kLanes;
  const size_t rows = std::min(kLanes, tile.rows - row);
  for (size_t k = 0; k < cols; k += kStep) {
    VU square[kLanes];
#pragma GCC unroll 16
    for (size_t i = 0; i < kLanes; ++i) {
      const float* four = panel + (k + 4 * i) * kLanes;
      const VU low = hn::OrAnd(hn::ShiftLeft<8>(bits_of(load(four + kLanes))), bits_of(load(four)),
                               mask(0xFF));
      const VU high = hn::OrAnd(hn::ShiftLeft<8>(bits_of(load(four + 3 * kLanes))),
                                bits_of(load(four + 2 * kLanes)), mask(0xFF));
      square[i] = hn::OrAnd(hn::ShiftLeft<16>(high), low, mask(0xFFFF));
    }
    transpose_square(square);
    int8_t* to = tile.row(row) + col + k;
    const size_t stride = tile.stride;
    if (rows == kLanes && k + kStep <= cols) {
#pragma GCC unroll 16
      for (size_t i = 0; i < kLanes; ++i) {
        hn::StoreU(square[i], DU(), reinterpret_cast<uint32_t*>(to + i * stride));
      }
    } else {
      uint32_t part[kLanes][kLanes];
#pragma GCC unroll 16
      for (size_t i = 0; i < kLanes; ++i) hn::StoreU(square[i], DU(), part[i]);
      for (size_t i = 0; i < rows; ++i) {
        std::memcpy(to + i * stride, part[i], std::min(kStep, cols - k));
      }
    }
  }
}

}  // namespace bitpress::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
