#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "codecs/levels.h"

namespace bitpress {

// A matrix of F32 in a device's memory, which someone else owns. Only kernels may touch its data.
struct Floats {
  float* data = nullptr;
  size_t rows = 0;
  size_t cols = 0;
  size_t stride = 0;  // floats from one row to the next

  BITPRESS_PORTABLE float* operator[](size_t row) const { return data + row * stride; }
  BITPRESS_PORTABLE explicit operator bool() const { return rows != 0; }

  Floats row_range(size_t first, size_t count) const {
    return {(*this)[first], count, cols, stride};
  }
  Floats col_range(size_t first, size_t count) const { return {data + first, rows, count, stride}; }
  // The first row, `count` times.
  Floats repeated(size_t count) const { return {data, count, cols, 0}; }
};

// The same, without gaps between its rows, and keeping its memory alive. Copies share the data.
struct Tensor : Floats {
  std::shared_ptr<void> owner;

  size_t size() const { return rows * cols; }
  Tensor slice(size_t first_row, size_t count) const {
    return {row_range(first_row, count), owner};
  }
  Tensor reshaped(size_t new_cols) const {
    return {{data, size() / new_cols, new_cols, new_cols}, owner};
  }
};

// A matrix of BF16 with an even number of columns, which only products can read.
struct Bf16Matrix {
  Tensor pairs;

  explicit operator bool() const { return static_cast<bool>(pairs); }
};

// Whole numbers in a device's memory.
struct Indexes {
  Tensor words;  // [count, 1]

  size_t size() const { return words.rows; }
  const int32_t* data() const { return reinterpret_cast<const int32_t*>(words.data); }
};

}  // namespace bitpress
