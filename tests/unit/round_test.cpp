
#include <algorithm>
#include <cmath>
#include <random>

#include "codecs/cast.h"
#include "codecs/codec.h"
#include "codecs/pack.h"
#include "targets.h"

namespace bitpress {
namespace {

constexpr float kLeastScale = 168.0F / (1 << 24);

float as_f16(float value) {
  uint16_t code = 0;
  narrow(&value, DType::F16, &code, 1);
  widen(&code, DType::F16, &value, 1);
  return value;
}

// AutoRound's model-free arithmetic for one group, decoded again.
std::vector<float> round_plainly(std::vector<float> group, int bits, bool symmetric) {
  const float low = std::min(0.0F, *std::min_element(group.begin(), group.end()));
  const float high = std::max(0.0F, *std::max_element(group.begin(), group.end()));
  const auto half = static_cast<float>(1 << (bits - 1));
  float scale =
      as_f16(symmetric ? (high < -low ? -low : -high) / half : (high - low) / (2 * half - 1));
  scale = scale < 0 ? std::min(scale, -kLeastScale) : std::max(scale, kLeastScale);
  const float zero = symmetric ? half : std::min(std::nearbyint(-low / scale), 2 * half - 1);
  for (float& x : group)
    x = (std::clamp(std::nearbyint(x / scale) + zero, 0.0F, 2 * half - 1) - zero) * scale;
  return group;
}

struct Sample {
  std::vector<float> stored;  // the bytes of `rows`
  Rows rows;
  std::vector<float> values;
  Scheme scheme;
};

Sample random_sample(std::mt19937& random) {
  Sample sample;
  const size_t rows = 1 + random() % 40;
  const size_t cols = 1 + random() % 300;
  const DType dtype = std::array{DType::BF16, DType::F16, DType::F32}[random() % 3];
  std::normal_distribution<float> normal(0, std::pow(10.0F, static_cast<float>(random() % 8) - 6));
  sample.values.resize(rows * cols);
  for (float& value : sample.values) value = random() % 10 == 0 ? 0 : normal(random);
  sample.stored.resize(rows * cols);
  narrow(sample.values.data(), dtype, sample.stored.data(), rows * cols);
  widen(sample.stored.data(), dtype, sample.values.data(), rows * cols);
  sample.rows = {sample.stored.data(), dtype, rows, cols, cols * dtype_bytes(dtype)};
  sample.scheme = {.bits = static_cast<int>(2 + random() % 7),
                   .group_size = std::array{kPerRow, 7, 32, 64, 128}[random() % 5],
                   .symmetric = random() % 2 == 0};
  return sample;
}

std::vector<float> decoded(const Sample& sample, const FitOptions& search) {
  Tile tile;
  EXPECT_EQ(round_rows(sample.rows, sample.scheme, search, tile), RoundResult::Ok);
  std::vector<float> values(sample.values.size());
  for (size_t r = 0; r < tile.rows; ++r) decode_row(tile, r, &values[r * tile.cols]);
  return values;
}

TEST(Round, GivesAutoRoundsWordForItsExample) {
  const std::vector<float> weights{1, -1, .5, -.5, .0625, .1875, -.3125, 0};
  Tile tile;
  ASSERT_EQ(round_rows({weights.data(), DType::F32, 1, 8, 32}, {}, {}, tile), RoundResult::Ok);
  uint32_t word = 0;
  pack_codes(tile.row(0), 8, 4, &word);
  EXPECT_EQ(tile.scales[0], -0.125F);
  EXPECT_EQ(word, 0x8A68C4F0);
}

TEST(Round, EqualsItsScalarTwinOnAnyShape) {
  on_every_target([] {
    std::mt19937 random(3);
    for (int trial = 0; trial < 200; ++trial) {
      const Sample sample = random_sample(random);
      const size_t cols = sample.rows.cols;
      std::vector<float> expected;
      for (size_t at = 0; at < sample.values.size();) {
        const size_t size = std::min(sample.scheme.group_cols(cols), cols - at % cols);
        const auto group = round_plainly({&sample.values[at], &sample.values[at] + size},
                                         sample.scheme.bits, sample.scheme.symmetric);
        expected.insert(expected.end(), group.begin(), group.end());
        at += size;
      }
      ASSERT_EQ(decoded(sample, {}), expected) << scheme_name(sample.scheme) << ", trial " << trial;
    }
  });
}

TEST(Round, SearchGivesTheSameBytesOnEveryTargetAndKeepsZeros) {
  std::mt19937 random(4);
  for (int trial = 0; trial < 150; ++trial) {
    Sample sample = random_sample(random);
    if (trial % 5 == 0) sample.scheme = parse_scheme(trial % 10 == 0 ? "FP8" : "FP8_BLOCK").scheme;
    std::vector<float> importance(sample.rows.cols);
    for (float& value : importance) value = static_cast<float>(random() % 100) / 10;
    const FitOptions search{Effort::Search, importance};
    const std::vector<float> first = decoded(sample, search);
    for (size_t i = 0; i < first.size(); ++i) {
      ASSERT_TRUE(sample.values[i] == 0 ? first[i] == 0 : std::isfinite(first[i]));
    }
    on_every_target([&] { ASSERT_EQ(decoded(sample, search), first) << "trial " << trial; });
  }
}

TEST(Round, ErrorsCancelOnTheInputsMean) {
  std::mt19937 random(5);
  double plain = 0;
  double cancelled = 0;
  for (int trial = 0; trial < 100; ++trial) {
    Sample sample = random_sample(random);
    const size_t cols = sample.rows.cols;
    if (cols < 64) continue;
    const std::vector<float> variances(cols, 1);
    std::vector<float> means(cols);
    for (float& mean : means) mean = std::normal_distribution<float>()(random);
    const auto error_on_mean = [&](const std::vector<float>& values) {
      double squares = 0;
      for (size_t first = 0; first < values.size(); first += cols) {
        double sum = 0;
        for (size_t k = 0; k < cols; ++k)
          sum += means[k] * (values[first + k] - sample.values[first + k]);
        squares += sum * sum;
      }
      return squares;
    };
    const FitOptions options{Effort::Thorough, variances, means};
    const std::vector<float> values = decoded(sample, options);
    for (size_t i = 0; i < values.size(); ++i) ASSERT_TRUE(sample.values[i] != 0 || values[i] == 0);
    on_every_target([&] { ASSERT_EQ(decoded(sample, options), values) << "trial " << trial; });
    if (sample.scheme.bits < 4) continue;
    plain += 1;
    cancelled +=
        error_on_mean(values) / error_on_mean(decoded(sample, {Effort::Thorough, variances}));
  }
  EXPECT_LT(cancelled, 0.3 * plain);
}

TEST(Round, ReportsWhatItCannotHold) {
  on_every_target([] {
    for (const float bad : {NAN, -NAN, INFINITY, -INFINITY, 1e30F}) {
      for (const char* scheme : {"W4G32", "W4G32-asym", "FP8", "FP8_BLOCK"}) {
        std::vector<float> weights(33 * 64, 0.5F);
        weights[32 * 64 + 40] = bad;
        Tile tile;
        EXPECT_EQ(round_rows({weights.data(), DType::F32, 33, 64, 256}, parse_scheme(scheme).scheme,
                             {}, tile),
                  std::isfinite(bad) ? RoundResult::ScaleOutOfRange : RoundResult::NotFinite)
            << bad << " in " << scheme;
      }
    }
  });
}

}  // namespace
}  // namespace bitpress
