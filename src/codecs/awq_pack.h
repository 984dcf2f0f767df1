#pragma once

#include <cstddef>
#include <cstdint>

namespace bitpress {

// Signed 4-bit codes become unsigned by adding 8, and each column of a matrix becomes a run of
// 32-bit words, with eight rows in each:
//
//   bit   0   4   8   12  16  20  24  28
//   row   |0  |2  |4  |6  |1  |3  |5  |7
//
// Strides are in bytes: from one row of codes to the next, and from one column's run to the next.
// Packing takes a multiple of 8 rows.
void pack_awq(const int8_t* codes, size_t codes_stride, size_t rows, size_t cols, std::byte* runs,
              size_t runs_stride);
void unpack_awq(const std::byte* runs, size_t runs_stride, size_t rows, size_t cols, int8_t* codes,
                size_t codes_stride);

}  // namespace bitpress
