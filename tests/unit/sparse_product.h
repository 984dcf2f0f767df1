#pragma once

#include <cstddef>
#include <cstdint>

#include "codecs/scheme.h"
#include "codecs/sparsity.h"

// The run-time half of sliding, on the CPU: the reference for kernels on sparse tensor cores.

namespace bitpress {

// Repeats a token's `cols` inputs to the sparsity.slid_cols(cols) that a slid row multiplies.
void lift(const float* inputs, size_t cols, const Sparsity& sparsity, float* lifted);

// Rounds a token's inputs to INT8 or FP8 and lifts them, in one pass after finding the largest.
// Returns the scale: the largest magnitude over 127 or 448.
float quantize_and_lift(const float* inputs, size_t cols, const Codec* codec,
                        const Sparsity& sparsity, int8_t* lifted);

// An 8-bit matrix in the Compressed storage, with a scale for each row.
struct CompressedMatrix {
  const Codec* codec;
  Sparsity sparsity;
  size_t rows;
  size_t cols;
  const int8_t* values;      // [rows, kept_cols]
  const uint8_t* positions;  // [rows, packed_bytes(runs, position_bits)], every code valid
  const float* scales;
  const float* bias = nullptr;
};

// The sums of products of codes, [tokens, rows]. Each kept weight meets only the lifted input in
// the column that it slides to. INT8 is exact; FP8 is summed in F32.
void sparse_sums(const CompressedMatrix& matrix, const int8_t* lifted, size_t tokens,
                 int32_t* sums);
void sparse_sums(const CompressedMatrix& matrix, const float* lifted, size_t tokens, float* sums);

// The whole layer: outputs [tokens, rows] from inputs [tokens, cols].
void sparse_linear(const CompressedMatrix& matrix, const float* inputs, size_t tokens,
                   float* outputs);

}  // namespace bitpress
