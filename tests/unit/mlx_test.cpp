#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "codecs/cast.h"
#include "codecs/codec.h"
#include "formats/mlx.h"
#include "targets.h"

namespace bitpress {
namespace {

struct AffineCase {
  Scheme scheme;
  size_t rows, cols;
  std::vector<float> values, importance;

  Tile rounded(Effort effort) const {
    Tile tile;
    EXPECT_EQ(round_rows({values.data(), DType::F32, rows, cols, cols * sizeof(float)}, scheme,
                         {effort, importance}, tile),
              RoundResult::Ok);
    return tile;
  }
};

std::vector<float> decoded_weights(const Tile& tile) {
  std::vector<float> values(tile.rows * tile.cols);
  for (size_t r = 0; r < tile.rows; ++r) decode_row(tile, r, &values[r * tile.cols]);
  return values;
}

// Some rows lie to one side of zero, and some have equal weights.
AffineCase random_affine_case(std::mt19937& random) {
  AffineCase sample{{.codec = &kAffineCodec,
                     .bits = std::array{2, 3, 4, 5, 6, 8}[random() % 6],
                     .group_size = 32 << random() % 3,
                     .symmetric = false,
                     .scale_dtype = std::array{DType::BF16, DType::F16, DType::F32}[random() % 3]},
                    8 + random() % 32};
  sample.cols = sample.scheme.group_size * (2 + random() % 4);
  const float size = std::pow(10.0F, static_cast<float>(random() % 5) - 2);
  std::normal_distribution<float> normal(0, size);
  for (size_t r = 0; r < sample.rows; ++r) {
    const float centre = r % 5 == 1 ? 4 * size : 0;
    for (size_t k = 0; k < sample.cols; ++k)
      sample.values.push_back(centre + (r % 7 == 6 ? 0 : normal(random)));
  }
  for (size_t k = 0; k < sample.cols; ++k) sample.importance.push_back(0.1F + random() % 20);
  return sample;
}

TEST(Affine, EveryInstructionSetGivesTheSameWeights) {
  std::mt19937 random(1);
  for (int i = 0; i < 60; ++i) {
    const AffineCase sample = random_affine_case(random);
    for (const Effort effort : {Effort::Plain, Effort::Search, Effort::Thorough}) {
      const std::vector<float> expected = decoded_weights(sample.rounded(effort));
      on_every_target([&] { ASSERT_EQ(decoded_weights(sample.rounded(effort)), expected); });
    }
  }
}

TEST(Affine, ASearchLosesLessThanPlainRounding) {
  std::mt19937 random(2);
  for (int i = 0; i < 100; ++i) {
    const AffineCase sample = random_affine_case(random);
    const auto loss = [&](Effort effort) {
      const std::vector<float> ours = decoded_weights(sample.rounded(effort));
      double sum = 0;
      for (size_t k = 0; k < ours.size(); ++k)
        sum += std::pow(ours[k] - sample.values[k], 2) * sample.importance[k % sample.cols];
      return sum;
    };
    // At 8 bits there is little to gain, and chance decides.
    const double limit = loss(Effort::Plain) * (sample.scheme.bits == 8 ? 1.2 : 1);
    EXPECT_LT(loss(Effort::Search), limit) << scheme_name(sample.scheme);
    EXPECT_LT(loss(Effort::Thorough), limit) << scheme_name(sample.scheme);
  }
}

TEST(Affine, WeightsThatNoLineHoldsAreReported) {
  const auto result = [](float weight, Effort effort) {
    std::vector<float> values(64, 1);
    values[40] = weight;
    Tile tile;
    return round_rows({values.data(), DType::F32, 1, 64, 64 * sizeof(float)},
                      {.codec = &kAffineCodec, .group_size = 64}, {effort}, tile);
  };
  on_every_target([&] {
    for (const Effort effort : {Effort::Plain, Effort::Search}) {
      EXPECT_EQ(result(NAN, effort), RoundResult::NotFinite);
      EXPECT_EQ(result(-INFINITY, effort), RoundResult::NotFinite);
      EXPECT_EQ(result(-1e7F, effort), RoundResult::ScaleOutOfRange);
    }
  });
}

// Reads the bytes as MLX's documentation describes them, a bit at a time.
float stored_weight(const Strip& strip, const Scheme& scheme, size_t row, size_t col) {
  uint32_t code = 0;
  for (int bit = 0; bit < scheme.bits; ++bit) {
    const size_t at = col * scheme.bits + bit;
    code |= (std::to_integer<uint32_t>(strip.at(0, row)[at / 8]) >> at % 8 & 1) << bit;
  }
  const auto number = [&](size_t field) {
    float value = 0;
    widen(strip.at(field, row) + col / scheme.group_size * dtype_bytes(scheme.scale_dtype),
          scheme.scale_dtype, &value, 1);
    return value;
  };
  return number(1) * static_cast<float>(code) + number(2);
}

TEST(MlxLayout, StoresExactlyTheWeightsThatWereFitted) {
  std::mt19937 random(3);
  for (int i = 0; i < 100; ++i) {
    const AffineCase sample = random_affine_case(random);
    const Tile tile = sample.rounded(static_cast<Effort>(i % 3));
    Layer layer = plain_layer({"layer.weight", DType::F32, {sample.rows, sample.cols}});
    layer.scheme = sample.scheme;
    const std::vector<Field> fields = mlx_layout()->fields(layer);
    Strip strip;
    strip.reset(fields, 0, sample.rows);
    mlx_layout()->pack(layer, tile, 0, strip);

    const std::vector<float> expected = decoded_weights(tile);
    for (size_t k = 0; k < expected.size(); ++k)
      ASSERT_EQ(stored_weight(strip, sample.scheme, k / sample.cols, k % sample.cols), expected[k]);
    Tile unpacked;
    unpacked.reset(sample.scheme, sample.rows, sample.cols);
    mlx_layout()->unpack(layer, strip, 0, unpacked);
    ASSERT_EQ(decoded_weights(unpacked), expected);
  }
}

}  // namespace
}  // namespace bitpress
