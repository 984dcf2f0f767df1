// A column's 32 rows are 16 bytes, so this is a transpose of 16 by 16 bytes. Wider vectors would
// gain nothing: the time goes to the runs, which lie a cache line or more apart.

#include "codecs/awq_pack.h"

#include <hwy/cache_control.h>
#include <initializer_list>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/awq_pack.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace bitpress::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kRows = 32;
constexpr size_t kCols = 16;

// The row in the low half of a run's byte. The high half has the row two further on.
constexpr size_t low_row(size_t byte) { return byte / 4 * 8 + byte % 2 * 4 + byte / 2 % 2; }

#if HWY_TARGET != HWY_SCALAR
using D = hn::FixedTag<uint8_t, 16>;
using Square = hn::Vec<D>[16];

HWY_INLINE void shuffle(const Square& from, Square& to) {
#pragma GCC unroll 8
  for (size_t i = 0; i < 8; ++i) {
    to[2 * i] = hn::InterleaveLower(D(), from[i], from[i + 8]);
    to[2 * i + 1] = hn::InterleaveUpper(D(), from[i], from[i + 8]);
  }
}

HWY_INLINE void transpose(Square& square) {
  Square other;
  shuffle(square, other);
  shuffle(other, square);
  shuffle(square, other);
  shuffle(other, square);
}

HWY_INLINE void pack_square(const uint8_t* codes, size_t codes_stride, uint8_t* runs,
                            size_t runs_stride) {
  Square square;
#pragma GCC unroll 16
  for (size_t i = 0; i < 16; ++i) {
    const uint8_t* low = codes + low_row(i) * codes_stride;
    square[i] = ((hn::LoadU(D(), low) & hn::Set(D(), 15)) |
                 hn::ShiftLeft<4>(hn::LoadU(D(), low + 2 * codes_stride))) ^
                hn::Set(D(), 0x88);
  }
  transpose(square);
#pragma GCC unroll 16
  for (size_t k = 0; k < kCols; ++k) {
    hwy::Prefetch(runs + (k + kCols) * runs_stride);
    hn::StoreU(square[k], D(), runs + k * runs_stride);
  }
}

HWY_INLINE void unpack_square(const uint8_t* runs, size_t runs_stride, uint8_t* codes,
                              size_t codes_stride) {
  Square square;
#pragma GCC unroll 16
  for (size_t k = 0; k < kCols; ++k) square[k] = hn::LoadU(D(), runs + k * runs_stride);
  transpose(square);
#pragma GCC unroll 16
  for (size_t i = 0; i < 16; ++i) {
    uint8_t* low = codes + low_row(i) * codes_stride;
    hn::StoreU((square[i] & hn::Set(D(), 15)) - hn::Set(D(), 8), D(), low);
    hn::StoreU(hn::ShiftRight<4>(square[i]) - hn::Set(D(), 8), D(), low + 2 * codes_stride);
  }
}

#endif

// Calls `single` for each byte of the runs that is in no whole square.
HWY_INLINE void each_outside_squares(size_t rows, size_t cols, const auto& single) {
  const size_t whole_rows = HWY_TARGET == HWY_SCALAR ? 0 : rows / kRows * kRows;
  const size_t whole_cols = cols / kCols * kCols;
  for (size_t k = whole_rows == rows ? whole_cols : 0; k < cols; ++k) {
    for (size_t byte = k < whole_cols ? whole_rows / 2 : 0; byte < (rows + 7) / 8 * 4; ++byte)
      single(byte, k);
  }
}

}  // namespace

void pack_awq(const uint8_t* codes, size_t codes_stride, size_t rows, size_t cols, uint8_t* runs,
              size_t runs_stride) {
#if HWY_TARGET != HWY_SCALAR
  for (size_t r = 0; r + kRows <= rows; r += kRows) {
    for (size_t k = 0; k + kCols <= cols; k += kCols)
      pack_square(codes + r * codes_stride + k, codes_stride, runs + k * runs_stride + r / 2,
                  runs_stride);
  }
#endif
  each_outside_squares(rows, cols, [&](size_t byte, size_t k) {
    const uint8_t* low = codes + low_row(byte) * codes_stride + k;
    runs[k * runs_stride + byte] = ((*low & 15) | low[2 * codes_stride] << 4) ^ 0x88;
  });
}

void unpack_awq(const uint8_t* runs, size_t runs_stride, size_t rows, size_t cols, uint8_t* codes,
                size_t codes_stride) {
#if HWY_TARGET != HWY_SCALAR
  for (size_t r = 0; r + kRows <= rows; r += kRows) {
    for (size_t k = 0; k + kCols <= cols; k += kCols)
      unpack_square(runs + k * runs_stride + r / 2, runs_stride, codes + r * codes_stride + k,
                    codes_stride);
  }
#endif
  each_outside_squares(rows, cols, [&](size_t byte, size_t k) {
    int both = runs[k * runs_stride + byte];
    for (const size_t r : {low_row(byte), low_row(byte) + 2}) {
      if (r < rows) codes[r * codes_stride + k] = (both & 15) - 8;
      both >>= 4;
    }
  });
}

}  // namespace bitpress::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitpress {

HWY_EXPORT(pack_awq);
HWY_EXPORT(unpack_awq);

void pack_awq(const int8_t* codes, size_t codes_stride, size_t rows, size_t cols, std::byte* runs,
              size_t runs_stride) {
  const auto kernel = HWY_DYNAMIC_DISPATCH(pack_awq);
  kernel(reinterpret_cast<const uint8_t*>(codes), codes_stride, rows, cols,
         reinterpret_cast<uint8_t*>(runs), runs_stride);
}

void unpack_awq(const std::byte* runs, size_t runs_stride, size_t rows, size_t cols, int8_t* codes,
                size_t codes_stride) {
  const auto kernel = HWY_DYNAMIC_DISPATCH(unpack_awq);
  kernel(reinterpret_cast<const uint8_t*>(runs), runs_stride, rows, cols,
         reinterpret_cast<uint8_t*>(codes), codes_stride);
}

}  // namespace bitpress
#endif
