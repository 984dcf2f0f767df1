#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/buffer.h"
#include "base/dtype.h"
#include "codecs/scheme.h"

namespace bitpress {

// Rows of plain numbers, in memory that someone else owns.
struct Rows {
  const void* data = nullptr;
  DType dtype = DType::F32;
  size_t rows = 0;
  size_t cols = 0;
  size_t stride = 0;  // bytes from one row to the next

  const std::byte* row(size_t r) const { return static_cast<const std::byte*>(data) + r * stride; }
};

// Some rows of a quantized matrix, unpacked: what methods make and formats store.
struct Tile {
  Scheme scheme;
  size_t rows = 0;
  size_t cols = 0;
  size_t groups = 0;
  size_t stride = 0;  // codes from one row to the next: at least whole groups

  // Integers are signed, from -2^(bits-1) up, and so are their zero points; FP8 codes are the
  // E4M3 bytes. Block scales are repeated for each row.
  Buffer<int8_t> codes;  // [rows, stride]
  Buffer<float> scales;  // [rows, groups]
  Buffer<int8_t> zeros;  // [rows, groups]

  // Each column's group, if groups are not runs of columns (GPTQ's g_idx). Else empty.
  std::vector<uint32_t> group_of;

  void reset(const Scheme& new_scheme, size_t new_rows, size_t new_cols) {
    scheme = new_scheme;
    rows = new_rows;
    cols = new_cols;
    groups = scheme.groups(cols);
    stride = round_up(groups * scheme.group_cols(cols), 64);
    codes.resize(rows * stride);
    scales.resize(rows * groups);
    zeros.resize(rows * groups);
    group_of.clear();
  }

  int8_t* row(size_t r) { return codes.data() + r * stride; }
  const int8_t* row(size_t r) const { return codes.data() + r * stride; }
};

}  // namespace bitpress
