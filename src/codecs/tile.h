#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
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

// Some rows of a quantized matrix, unpacked: what methods make and formats store. A weight is
//
//   (the level of its code - zero) * scale - offset
struct Tile {
  Scheme scheme;
  size_t rows = 0;
  size_t cols = 0;
  size_t groups = 0;
  size_t stride = 0;  // codes from one row to the next: at least whole groups

  // An integer code is its own level, and signed. Scales of blocks are repeated for each row.
  Buffer<int8_t> codes;  // [rows, stride]
  Buffer<float> scales;  // [rows, groups]
  Buffer<int8_t> zeros;  // [rows, groups]

  // A codec with two levels of scale puts their products into `scales` and `offsets`, and keeps the
  // factors, which only its layouts read, as bytes. Both are otherwise empty.
  std::vector<float> offsets;    // [rows, groups]
  std::vector<uint8_t> factors;  // the same number for each row

  // Where all of a tensor's stored scales are divided by one number, that. `scales` has quotients.
  float global_scale = 1;

  // Each column's group, if groups are not runs of columns (GPTQ's g_idx). Else empty.
  std::vector<uint32_t> group_of;
  // If the columns are stored in another order than the model's, the model's column for each.
  std::span<const uint32_t> columns;

  void reset(const Scheme& new_scheme, size_t new_rows, size_t new_cols) {
    scheme = new_scheme;
    rows = new_rows;
    cols = new_cols;
    groups = scheme.groups(cols);
    stride = round_up(groups * scheme.group_cols(cols), 64);
    codes.resize(rows * stride);
    scales.resize(rows * groups);
    zeros.resize(rows * groups);
    offsets.clear();
    factors.clear();
    global_scale = 1;
    group_of.clear();
    columns = {};
  }

  // From a tile of the same scheme and width.
  void copy_rows(const Tile& from, size_t from_row, size_t count, size_t to_row) {
    const auto copy = [&](const auto& all, auto& to) {
      const size_t width = all.size() / from.rows;
      to.resize(rows * width);
      std::copy_n(all.data() + from_row * width, count * width, to.data() + to_row * width);
    };
    copy(from.codes, codes);
    copy(from.scales, scales);
    copy(from.zeros, zeros);
    copy(from.offsets, offsets);
    copy(from.factors, factors);
    global_scale = from.global_scale;
    columns = from.columns;
  }

  int8_t* row(size_t r) { return codes.data() + r * stride; }
  const int8_t* row(size_t r) const { return codes.data() + r * stride; }
};

}  // namespace bitpress
