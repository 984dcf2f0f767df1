// GGUF's types. tests/e2e/test_gguf_types.py holds their bytes against the gguf package.

#include <cmath>
#include <numeric>
#include <random>

#include "codecs/block_types.h"
#include "codecs/cast.h"
#include "targets.h"

namespace bitpress {
namespace {

constexpr size_t kBlockRows = 19;
constexpr size_t kBlockWidth = 512;
constexpr Effort kEfforts[] = {Effort::Plain, Effort::Search, Effort::Thorough};

std::vector<float> normal_values(size_t count, float mean, float deviation, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(mean, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

// With rows of zeros, of one value, of one outlier, and of tiny and of large weights.
std::vector<float> awkward_weights() {
  std::vector<float> weights = normal_values(kBlockRows * kBlockWidth, 0, 0.02F, 1);
  for (size_t k = 0; k < kBlockWidth; ++k) {
    weights[k] = 0;
    weights[kBlockWidth + k] = 0.5F;
    weights[2 * kBlockWidth + k] = k == 77 ? -3 : 0;
    weights[3 * kBlockWidth + k] *= 1e-20F;
    weights[4 * kBlockWidth + k] *= 1e5F;
  }
  return weights;
}

Rows rows_of(const std::vector<float>& weights) {
  return {weights.data(), DType::F32, weights.size() / kBlockWidth, kBlockWidth,
          kBlockWidth * sizeof(float)};
}

Tile fitted(const BlockType& type, const std::vector<float>& weights, const FitOptions& options) {
  Tile tile;
  EXPECT_EQ(round_rows(rows_of(weights), type.scheme(), options, tile), RoundResult::Ok);
  return tile;
}

std::vector<float> values_of(const Tile& tile) {
  std::vector<float> values(tile.rows * tile.cols);
  for (size_t r = 0; r < tile.rows; ++r) decode_row(tile, r, &values[r * tile.cols]);
  return values;
}

std::vector<uint8_t> blocks_of(const Tile& tile) {
  const GgmlType& type = *tile.scheme.blocks->stored;
  const size_t width = tile.cols / type.weights * type.bytes;
  std::vector<uint8_t> bytes(tile.rows * width);
  for (size_t r = 0; r < tile.rows; ++r) pack_blocks(tile, r, &bytes[r * width]);
  return bytes;
}

Tile unpacked(const BlockType& type, const std::vector<uint8_t>& bytes, size_t rows) {
  Tile tile;
  tile.reset(type.scheme(), rows, kBlockWidth);
  make_room_for_factors(tile);
  for (size_t r = 0; r < rows; ++r) unpack_blocks(&bytes[r * bytes.size() / rows], r, tile);
  return tile;
}

template <class Body>
void for_each_written_type(const Body& body) {
  for (const BlockType& type : all_block_types()) {
    SCOPED_TRACE(type.stored->name);
    if (type.is_writable) body(type);
  }
}

TEST(Blocks, EveryTargetGivesTheSameBytesAndTheyHoldWhatWasFitted) {
  const std::vector<float> weights = awkward_weights();
  std::vector<float> importance = normal_values(kBlockWidth, 0, 1, 2);
  for (float& value : importance) value = value * value + 0.02F;
  const std::vector<float> means = normal_values(kBlockWidth, 0, 0.3F, 3);
  for_each_written_type([&](const BlockType& type) {
    for (const Effort effort : kEfforts) {
      const FitOptions options =
          effort == Effort::Thorough ? FitOptions{effort, importance, means} : FitOptions{effort};
      const Tile tile = fitted(type, weights, options);
      const std::vector<uint8_t> bytes = blocks_of(tile);
      EXPECT_EQ(values_of(unpacked(type, bytes, tile.rows)), values_of(tile));
      on_every_target([&] { EXPECT_EQ(blocks_of(fitted(type, weights, options)), bytes); });
    }
  });
}

TEST(Blocks, NoRowIsFurtherFromItsWeightsThanItsBitsAllow) {
  const std::vector<float> weights = awkward_weights();
  for_each_written_type([&](const BlockType& type) {
    for (const Effort effort : kEfforts) {
      const std::vector<float> values = values_of(fitted(type, weights, {effort}));
      for (size_t r = 0; r < kBlockRows; ++r) {
        double errors = 0;
        double squares = 0;
        for (size_t k = r * kBlockWidth; k < (r + 1) * kBlockWidth; ++k) {
          errors += std::pow(values[k] - weights[k], 2);
          squares += std::pow(weights[k], 2);
        }
        // Normal numbers lose at least 4^-bits. A codebook has no entry for the odd rows, and no
        // zero: with the outlier at 43, each of 31 neighbours is at 8.
        const bool is_odd = r == 1 || r == 2;
        const double share =
            is_odd && type.codebook ? 31 * std::pow(8.1 / 43, 2) : 9 * std::pow(4, -type.bits());
        EXPECT_LE(errors, share * squares + 1e-30) << "row " << r;
      }
    }
  });
}

TEST(Blocks, TheNearestEntryIsFound) {
  const std::vector<float> weights = normal_values(4 * kBlockWidth, 0, 1, 4);
  for (const char* name : {"IQ2_S", "IQ3_S"}) {
    const BlockType& type = *find_block_type(name);
    const Codebook& book = *type.codebook;
    const Tile tile = fitted(type, weights, {Effort::Plain});
    for (size_t at = 0; at < weights.size(); at += book.size) {
      const auto error = [&](const int8_t* levels) {
        double sum = 0;
        for (size_t k = 0; k < book.size; ++k)
          sum += std::pow(
              std::abs(weights[at + k]) - tile.scales[at / type.group] * std::abs(levels[k]), 2);
        return sum;
      };
      double least = INFINITY;
      for (size_t i = 0; i < book.entries.size() / book.size; ++i)
        least = std::min(least, error(book.entry(i)));
      ASSERT_LE(error(tile.row(at / kBlockWidth) + at % kBlockWidth), least * 1.001) << name;
    }
  }
}

TEST(Blocks, ErrorsCancelOnTheInputsMean) {
  const std::vector<float> weights = normal_values(kBlockRows * kBlockWidth, 0, 1, 5);
  const std::vector<float> ones(kBlockWidth, 1);
  const std::vector<float> means = normal_values(kBlockWidth, 0, 1, 6);
  for_each_written_type([&](const BlockType& type) {
    const auto error_on_mean = [&](const FitOptions& options) {
      const std::vector<float> values = values_of(fitted(type, weights, options));
      std::vector<double> sums(kBlockRows);
      for (size_t k = 0; k < values.size(); ++k)
        sums[k / kBlockWidth] += (values[k] - weights[k]) * means[k % kBlockWidth];
      return std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.0);
    };
    EXPECT_LT(error_on_mean({Effort::Thorough, ones, means}),
              error_on_mean({Effort::Thorough, ones}) / 3);
  });
}

TEST(Blocks, SettlingARunLeavesItsValuesInTheTile) {
  constexpr size_t kCols = ColumnRun::kCols;
  const std::vector<float> weights = awkward_weights();
  const std::vector<float> importance = normal_values(kCols, 1, 0.2F, 7);
  for_each_written_type([&](const BlockType& type) {
    Tile tile = fitted(type, weights, {Effort::Search});
    std::vector<float> run(kCols * kBlockRows);
    for (size_t i = 0; i < run.size(); ++i)
      run[i] = 0.9F * weights[i % kBlockRows * kBlockWidth + 64 + i / kBlockRows];
    settle_blocks({0, kBlockRows, 64, run.data(), kBlockRows, importance.data()}, tile);
    const std::vector<float> values = values_of(unpacked(type, blocks_of(tile), kBlockRows));
    for (size_t i = 0; i < run.size(); ++i)
      ASSERT_EQ(run[i], values[i % kBlockRows * kBlockWidth + 64 + i / kBlockRows]);
  });
}

TEST(Blocks, WeightsThatNoBlockHoldsAreRefused) {
  for_each_written_type([&](const BlockType& type) {
    for (const Effort effort : kEfforts) {
      std::vector<float> weights(kBlockWidth, 1);
      Tile tile;
      weights[300] = NAN;
      EXPECT_EQ(round_rows(rows_of(weights), type.scheme(), {effort}, tile),
                RoundResult::NotFinite);
      weights[300] = 1e9;
      EXPECT_EQ(round_rows(rows_of(weights), type.scheme(), {effort}, tile),
                RoundResult::ScaleOutOfRange);
    }
  });
}

}  // namespace
}  // namespace bitpress
