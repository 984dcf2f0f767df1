#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "codecs/cast.h"
#include "codecs/pack.h"
#include "codecs/sparse_row.h"
#include "codecs/sparsity.h"
#include "sparse_product.h"
#include "targets.h"

namespace bitpress {
namespace {

using Codes = std::vector<int8_t>;

Codes slid(const Codes& row, size_t run, bool prune) {
  SparseRow values;
  values.reset(DType::I8, row.size(), run);
  EXPECT_TRUE(values.load(row.data()));
  if (prune) values.prune_by_magnitude();
  Codes result(Sparsity{run}.slid_cols(row.size()));
  return values.store_slid(result.data()) ? result : Codes{};
}

// By the definition in the paper.
template <class T>
std::vector<T> lifted(const std::vector<T>& inputs, size_t run) {
  const size_t wide = 4 * (run / 2 - 1);
  std::vector<T> result(Sparsity{run}.slid_cols(inputs.size()));
  for (size_t j = 0; j < result.size(); ++j) {
    const size_t k = run * (j / wide) + 2 * (j % wide / 4) + j % 4;
    if (k < inputs.size()) result[j] = inputs[k];
  }
  return result;
}

int32_t dot(const Codes& a, const Codes& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0);
}

TEST(Slide, GivesTheOriginalsExample) {
  Codes expected{5, 0, 7, 0, 0, 3, -8, 0, 0, 0, 6, 4};
  expected.resize(32);
  EXPECT_EQ(slid({5, -1, 7, 3, -8, 2, 6, 4}, 8, true), expected);
}

// A row is a whole run with the mask, and then as much of another as fits.
void check_product(size_t run, uint32_t mask, size_t cols, std::mt19937& random) {
  Codes row(cols);
  std::vector<float> inputs(cols);
  for (size_t k = 0; k < cols; ++k) {
    if ((mask >> (k % run) & 1) != 0) row[k] = static_cast<int8_t>(1 + random() % 255);
    inputs[k] = static_cast<float>(random() % 255) - 127;
  }
  inputs[random() % cols] = 127;  // the scale is then 1
  const Codes input_codes(inputs.begin(), inputs.end());
  const Codes slid_row = slid(row, run, false);
  if (std::popcount(mask) > static_cast<int>(run) - 2) {
    ASSERT_TRUE(slid_row.empty());
    return;
  }
  for (auto window = slid_row.begin(); window != slid_row.end(); window += 4) {
    ASSERT_GE(std::count(window, window + 4, 0), 2);
  }
  const Sparsity sparsity{run, Sparsity::Storage::Compressed};
  Codes lifted_codes(sparsity.slid_cols(cols), 99);
  ASSERT_EQ(quantize_and_lift(inputs.data(), cols, &kIntegerCodec, sparsity, lifted_codes.data()),
            1);
  ASSERT_EQ(lifted_codes, lifted(input_codes, run));
  ASSERT_EQ(dot(slid_row, lifted_codes), dot(row, input_codes));

  SparseRow values;
  values.reset(DType::I8, cols, run);
  Codes kept(sparsity.kept_cols(cols));
  uint8_t positions[4];
  ASSERT_TRUE(values.load(row.data()) && values.store_compressed(kept.data(), positions));
  int32_t sum = 0;
  sparse_sums({&kIntegerCodec, sparsity, 1, cols, kept.data(), positions, nullptr},
              lifted_codes.data(), 1, &sum);
  ASSERT_EQ(sum, dot(row, input_codes));
}

TEST(Slide, KeepsTheProductExactForEveryValidMaskAndWidthAndRefusesTheOthers) {
  on_every_target([] {
    std::mt19937 random(6);
    for (size_t run = 4; run <= 16; run += 2) {
      for (uint32_t mask = 0; mask < (1U << run); ++mask) {
        for (size_t cols = run; cols < 2 * run; cols += run <= 12 ? 1 : run) {
          ASSERT_NO_FATAL_FAILURE(check_product(run, mask, cols, random))
              << "2:" << run << ", mask " << mask;
        }
      }
    }
  });
}

std::vector<float> pruned_plainly(std::vector<float> row, size_t run) {
  const size_t cols = row.size();
  row.resize(round_up(cols, run));
  for (size_t first = 0; first < row.size(); first += run) {
    std::vector<size_t> order(run);
    std::iota(order.begin(), order.end(), first);
    std::stable_sort(order.begin(), order.end(),
                     [&](size_t a, size_t b) { return std::abs(row[a]) < std::abs(row[b]); });
    row[order[0]] = row[order[1]] = 0;
  }
  row.resize(cols);
  return row;
}

TEST(SparseRow, EqualsItsScalarTwinInEveryTypeAndStorage) {
  on_every_target([] {
    std::mt19937 random(7);
    for (int trial = 0; trial < 700; ++trial) {
      const DType dtype =
          std::array{DType::I8, DType::F8E4M3, DType::BF16, DType::F16, DType::F32}[trial % 5];
      const size_t run = 4 + 2 * (trial % 7);
      const size_t cols = 1 + random() % 400;
      const auto numbers = [&](const std::vector<float>& bytes, size_t count) {
        std::vector<float> values(count);
        widen(bytes.data(), dtype, values.data(), count);
        return values;
      };
      std::vector<float> row(cols);
      for (float& value : row)
        value = random() % 9 == 0 ? -0.0F : static_cast<float>(random() % 256) - 128;
      std::vector<float> stored(cols);
      narrow(row.data(), dtype, stored.data(), cols);
      if (dtype == DType::I8)
        std::copy(row.begin(), row.end(), reinterpret_cast<int8_t*>(stored.data()));
      const std::vector<float> expected = pruned_plainly(numbers(stored, cols), run);

      SparseRow values;
      values.reset(dtype, cols, run);
      ASSERT_TRUE(values.load(stored.data()));
      values.prune_by_magnitude();
      ASSERT_TRUE(values.store_dense(stored.data()));
      ASSERT_EQ(numbers(stored, cols), expected) << "trial " << trial;

      std::vector<float> wide(2 * cols + 64);
      std::vector<float> positions(cols);
      for (const auto storage : {Sparsity::Storage::Slid, Sparsity::Storage::Compressed}) {
        ASSERT_TRUE(storage == Sparsity::Storage::Slid
                        ? values.store_slid(wide.data())
                        : values.store_compressed(wide.data(), positions.data()));
        ASSERT_TRUE(
            expand_row({run, storage}, dtype, cols, wide.data(), positions.data(), stored.data()));
        ASSERT_EQ(numbers(stored, cols), expected) << "trial " << trial;
      }
    }
  });
}

TEST(SparseLinear, IsTheDenseLayerOnRoundedInputs) {
  constexpr size_t kRows = 5, kCols = 50, kTokens = 3;
  const Sparsity sparsity{8, Sparsity::Storage::Compressed};
  std::mt19937 random(8);
  for (const Codec* codec : {&kIntegerCodec, &kFp8Codec}) {
    const DType dtype = codec == &kIntegerCodec ? DType::I8 : DType::F8E4M3;
    Codes dense(kRows * kCols);
    for (int8_t& code : dense) code = static_cast<int8_t>(random() % 120 + random() % 2 * 128);
    Codes kept(kRows * sparsity.kept_cols(kCols));
    const size_t position_bytes = packed_bytes(sparsity.runs(kCols), sparsity.position_bits());
    std::vector<uint8_t> positions(kRows * position_bytes);
    SparseRow values;
    values.reset(dtype, kCols, sparsity.run);
    for (size_t r = 0; r < kRows; ++r) {
      ASSERT_TRUE(values.load(&dense[r * kCols]));
      values.prune_at_random(r);
      ASSERT_TRUE(values.store_dense(&dense[r * kCols]));
      ASSERT_TRUE(values.store_compressed(&kept[r * sparsity.kept_cols(kCols)],
                                          &positions[r * position_bytes]));
    }
    std::vector<float> weights(dense.size());
    widen(dense.data(), dtype, weights.data(), dense.size());
    // Inputs that both types hold exactly, at a scale that differs by token and is 0 for the first.
    const float top = codec == &kIntegerCodec ? 127 : 448;
    std::vector<float> inputs(kTokens * kCols);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const size_t token = i / kCols;
      inputs[i] = (i % kCols == 7 ? top : static_cast<float>(random() % 31) - 15) * token / 4096;
    }
    const std::vector<float> scales{1, 2, 3, 4, 5};
    const std::vector<float> bias{-1, 0, 1, 2, 3};
    std::vector<float> outputs(kTokens * kRows);
    sparse_linear(
        {codec, sparsity, kRows, kCols, kept.data(), positions.data(), scales.data(), bias.data()},
        inputs.data(), kTokens, outputs.data());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const float* row = &weights[i % kRows * kCols];
      const double sum = std::inner_product(row, row + kCols, &inputs[i / kRows * kCols], 0.0);
      EXPECT_NEAR(outputs[i], sum * scales[i % kRows] + bias[i % kRows], 1e-4);
    }
  }
}

}  // namespace
}  // namespace bitpress
