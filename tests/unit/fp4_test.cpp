#include <cmath>
#include <random>
#include <vector>

#include "codecs/cast.h"
#include "codecs/codec.h"
#include "codecs/e2m1.h"
#include "codecs/pack.h"
#include "targets.h"

namespace bitpress {
namespace {

std::vector<float> heavy_tailed(size_t count, uint32_t seed) {
  std::mt19937 random(seed);
  std::student_t_distribution<float> draw(5);
  std::vector<float> values(count);
  for (float& value : values) value = 0.02F * draw(random);
  return values;
}

Tile in_nvfp4(const std::vector<float>& weights, size_t cols, Effort effort) {
  Tile tile;
  EXPECT_EQ(round_rows({weights.data(), DType::F32, weights.size() / cols, cols, 4 * cols},
                       parse_scheme("NVFP4A16").scheme,
                       {effort, {}, {}, max_magnitude(weights.data(), weights.size())}, tile),
            RoundResult::Ok);
  return tile;
}

std::vector<float> weights_in(const Tile& tile) {
  std::vector<float> values(tile.rows * tile.cols);
  for (size_t r = 0; r < tile.rows; ++r) decode_row(tile, r, &values[r * tile.cols]);
  return values;
}

// Of 16 weights, each at its nearest level.
double squared_error_at(const float* weights, float scale) {
  double sum = 0;
  for (size_t k = 0; k < 16; ++k) {
    double least = INFINITY;
    for (const float level : kE2M1)
      least = std::min<double>(least, std::abs(weights[k] - level * scale));
    sum += least * least;
  }
  return sum;
}

TEST(Fp4, NibblesLieLowFirstAtAnyLength) {
  on_every_target([] {
    std::mt19937 random(1);
    for (size_t count = 8; count <= 400; count += 8) {
      std::vector<int8_t> codes(count + 1, 99);
      std::vector<uint8_t> expected(count / 2 + 1);
      for (size_t k = 0; k < count; ++k) {
        codes[k] = static_cast<int8_t>(random() % 16);
        expected[k / 2] |= codes[k] << k % 2 * 4;
      }
      std::vector<uint8_t> packed(expected.size());
      pack_nibbles(codes.data(), count, packed.data());
      ASSERT_EQ(packed, expected);
      std::vector<int8_t> unpacked(codes.size(), 99);
      unpack_nibbles(expected.data(), count, unpacked.data());
      ASSERT_EQ(unpacked, codes);
    }
  });
}

TEST(Fp4, TheSearchComesNearTheBestOfAllFp8ScalesOnEveryTarget) {
  const std::vector<float> weights = heavy_tailed(size_t{37} * 80, 2);
  const Tile tile = in_nvfp4(weights, 80, Effort::Search);
  const std::vector<float> values = weights_in(tile);
  on_every_target([&] { EXPECT_EQ(weights_in(in_nvfp4(weights, 80, Effort::Search)), values); });

  double ours = 0;
  double best = 0;
  for (size_t k = 0; k < weights.size(); ++k) ours += std::pow(weights[k] - values[k], 2);
  for (size_t first = 0; first < weights.size(); first += 16) {
    double least = INFINITY;
    for (uint8_t code = 1; code < 127; ++code) {
      float scale = 0;
      widen(&code, DType::F8E4M3, &scale, 1);
      least = std::min(least, squared_error_at(&weights[first], scale / tile.global_scale));
    }
    best += least;
  }
  EXPECT_GE(ours, best * 0.9999);
  EXPECT_LT(ours, best * 1.02);
}

TEST(Fp4, SettlingUnderAHessianLowersItsLossOnEveryTarget) {
  constexpr size_t kRows = 45;
  constexpr size_t kCols = ColumnRun::kCols;
  const std::vector<float> weights = heavy_tailed(kRows * kCols, 3);
  std::vector<float> factor = heavy_tailed(kCols * kCols, 4);
  for (size_t j = 0; j < kCols; ++j) {
    std::fill_n(&factor[j * kCols], j, 0);
    factor[j * kCols + j] = 0.06F;
  }
  const auto loss_of = [&](const std::vector<float>& values) {
    double loss = 0;
    for (size_t r = 0; r < kRows; ++r) {
      for (size_t j = 0; j < kCols; ++j) {
        double sum = 0;
        for (size_t k = 0; k < kCols; ++k)
          sum += factor[j * kCols + k] * (weights[r * kCols + k] - values[r * kCols + k]);
        loss += sum * sum;
      }
    }
    return loss;
  };
  std::vector<float> first;
  on_every_target([&] {
    Tile tile = in_nvfp4(weights, kCols, Effort::Search);
    const double before = loss_of(weights_in(tile));
    std::vector<float> run(weights.size());
    transpose_words(weights.data(), 4 * kCols, run.data(), 4 * kRows, kRows, kCols);
    kNvfp4Codec.settle({0, kRows, 0, run.data(), kRows, nullptr, factor.data()}, tile);

    const std::vector<float> values = weights_in(tile);
    EXPECT_LT(loss_of(values), 0.6 * before);
    for (size_t i = 0; i < values.size(); ++i)
      ASSERT_EQ(values[i], run[i % kCols * kRows + i / kCols]);
    if (first.empty()) first = values;
    EXPECT_EQ(values, first);
  });
}

}  // namespace
}  // namespace bitpress
