#include "sparse_product.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "codecs/cast.h"
#include "codecs/pack.h"

namespace bitpress {
namespace {

// `convert(first, count, to)` makes the values of up to a run of columns.
template <class T, class Convert>
void lift_runs(size_t cols, const Sparsity& sparsity, T* lifted, const Convert& convert) {
  T* to = lifted;
  for (size_t first = 0; first < cols; first += sparsity.run) {
    T run[16] = {};
    convert(first, std::min(sparsity.run, cols - first), run);
    for (size_t k = 0; k + 2 < sparsity.run; k += 2) to = std::copy_n(run + k, 4, to);
  }
  std::fill(to, lifted + sparsity.slid_cols(cols), 0);
}

// The slid column of each of a row's kept values.
void slid_columns(const CompressedMatrix& matrix, size_t row, std::vector<uint32_t>& columns) {
  const Sparsity& sparsity = matrix.sparsity;
  const int bits = sparsity.position_bits();
  std::vector<int8_t> codes(sparsity.runs(matrix.cols));
  unpack_codes(matrix.positions + row * packed_bytes(codes.size(), bits), codes.size(), bits,
               codes.data());
  const std::span<const uint32_t> kept = kept_table(sparsity.run);
  const std::span<const uint32_t> slide = slide_table(sparsity.run);
  columns.clear();
  for (size_t r = 0; r < codes.size(); ++r) {
    // Sliding keeps the weights' order.
    for (uint32_t placed = slide[kept[codes[r] + (1 << (bits - 1))]]; placed != 0;
         placed &= placed - 1) {
      columns.push_back(r * sparsity.slid_run() + std::countr_zero(placed));
    }
  }
}

template <class Input, class Sum>
void multiply(const CompressedMatrix& matrix, const Input* lifted, size_t tokens, Sum* sums) {
  const size_t kept = matrix.sparsity.kept_cols(matrix.cols);
  const size_t width = matrix.sparsity.slid_cols(matrix.cols);
  std::vector<uint32_t> columns;
  std::vector<float> weights(kept);
  for (size_t row = 0; row < matrix.rows; ++row) {
    slid_columns(matrix, row, columns);
    widen(matrix.values + row * kept, matrix.codec == &kFp8Codec ? DType::F8E4M3 : DType::I8,
          weights.data(), kept);
    for (size_t token = 0; token < tokens; ++token) {
      Sum sum = 0;
      for (size_t i = 0; i < kept; ++i)
        sum += static_cast<Sum>(weights[i]) * lifted[token * width + columns[i]];
      sums[token * matrix.rows + row] = sum;
    }
  }
}

}  // namespace

void lift(const float* inputs, size_t cols, const Sparsity& sparsity, float* lifted) {
  lift_runs(cols, sparsity, lifted,
            [&](size_t first, size_t count, float* to) { std::copy_n(inputs + first, count, to); });
}

float quantize_and_lift(const float* inputs, size_t cols, const Codec* codec,
                        const Sparsity& sparsity, int8_t* lifted) {
  const float top = codec == &kFp8Codec ? 448 : 127;
  const float largest = std::max(max_magnitude(inputs, cols), 1e-12F);
  const float factor = top / largest;
  lift_runs(cols, sparsity, lifted, [&](size_t first, size_t count, int8_t* to) {
    float scaled[16];
    for (size_t k = 0; k < count; ++k) scaled[k] = inputs[first + k] * factor;
    if (codec == &kFp8Codec) return narrow(scaled, DType::F8E4M3, to, count);
    for (size_t k = 0; k < count; ++k) to[k] = static_cast<int8_t>(std::lrint(scaled[k]));
  });
  return largest / top;
}

void sparse_sums(const CompressedMatrix& matrix, const int8_t* lifted, size_t tokens,
                 int32_t* sums) {
  multiply(matrix, lifted, tokens, sums);
}

void sparse_sums(const CompressedMatrix& matrix, const float* lifted, size_t tokens, float* sums) {
  multiply(matrix, lifted, tokens, sums);
}

void sparse_linear(const CompressedMatrix& matrix, const float* inputs, size_t tokens,
                   float* outputs) {
  const size_t width = matrix.sparsity.slid_cols(matrix.cols);
  std::vector<int8_t> lifted(tokens * width);
  std::vector<float> token_scales(tokens);
  for (size_t token = 0; token < tokens; ++token) {
    token_scales[token] = quantize_and_lift(inputs + token * matrix.cols, matrix.cols, matrix.codec,
                                            matrix.sparsity, &lifted[token * width]);
  }
  if (matrix.codec == &kIntegerCodec) {
    std::vector<int32_t> sums(tokens * matrix.rows);
    sparse_sums(matrix, lifted.data(), tokens, sums.data());
    std::copy(sums.begin(), sums.end(), outputs);
  } else {
    std::vector<float> widened(lifted.size());
    widen(lifted.data(), DType::F8E4M3, widened.data(), lifted.size());
    sparse_sums(matrix, widened.data(), tokens, outputs);
  }
  for (size_t token = 0; token < tokens; ++token) {
    for (size_t row = 0; row < matrix.rows; ++row) {
      float& output = outputs[token * matrix.rows + row];
      output =
          output * token_scales[token] * matrix.scales[row] + (matrix.bias ? matrix.bias[row] : 0);
    }
  }
}

}  // namespace bitpress
