#pragma once

#include <cstddef>

#include "base/dtype.h"
#include "codecs/tile.h"

namespace bitpress {

// From BF16, F16, F32, F64, F8E4M3, F8E8M0 or I8.
void widen(const void* from, DType dtype, float* to, size_t count);
bool can_widen(DType dtype);

// To BF16, F16, F32 or F8E4M3, rounding half to even. FP8 clamps to +-448; F16 may overflow.
// Powers of two also go to F8E8M0.
void narrow(const float* from, DType dtype, void* to, size_t count);

// The weights that one row of a tile stands for: tile.cols values, in the model's order.
void decode_row(const Tile& tile, size_t row, float* to);

// The largest magnitude; not finite if any value is not.
float max_magnitude(const float* values, size_t count);

// Adds the squares in each column, from the first row down, to its sum.
void add_column_squares(const float* values, size_t rows, size_t cols, float* sums);

// Transposes a matrix of 32-bit items. Strides are in bytes.
void transpose_words(const void* from, size_t from_stride, void* to, size_t to_stride, size_t rows,
                     size_t cols);

}  // namespace bitpress
