#include "api/row_check.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "codecs/block_types.h"
#include "codecs/codec.h"
#include "codecs/scalar.h"
#include "methods/methods.h"
#include "options/options.h"

namespace bitpress {
namespace {

// A row's error may be this many times the typical error of plain rounding. Without data the worst
// case is about 2.5.
constexpr double kDataFreeSlack = 3;
constexpr double kCalibratedSlack = 6;
constexpr double kLeastStep = 2e-5;  // tools keep scales away from zero

// The distance between a scheme's levels at `value`; in a table, the widest.
float step_at(const Levels& levels, float value) {
  float step = std::max(scalar::power_below(value) * levels.spacing.relative, levels.spacing.least);
  for (int i = 1; i < levels.table_size; ++i)
    step = std::max(i == 1 ? 0 : step, levels.table[i] - levels.table[i - 1]);
  return step;
}

// How many steps a GGUF type has between a block's extremes, about.
double steps_of(const BlockType& type) { return std::exp2(std::floor(type.bits())); }

// Whether any of the tensors that make it is packed, though it has no scheme of its own.
bool has_packed_pieces(const Weight& weight) {
  return weight.assembly && std::ranges::any_of(weight.assembly->pieces, [](const Weight& piece) {
           return piece.scheme.has_value();
         });
}

// The usual relative error of a layer's weights.
double usual_error(const Weight& weight) {
  const double pruned = weight.sparsity ? 1.5 / weight.sparsity->run : 0;
  if (!weight.scheme) return pruned;
  if (weight.scheme->blocks != nullptr) return 1.7 / steps_of(*weight.scheme->blocks);
  const Levels levels = weight.scheme->codec->levels(*weight.scheme);
  return std::max({pruned, 0.24 * levels.spacing.relative,
                   1.7 * step_at(levels, 0) / (levels.high - levels.low)});
}

// The same as below for GGUF's types, whose scales are fitted so that they clip. A codebook's
// nearest entry is not the nearest for each weight.
bool is_rounded_within_blocks(const float* values, const float* source, const Tile& tile,
                              size_t row) {
  const BlockType& type = *tile.scheme.blocks;
  if (type.codebook != nullptr) return false;
  const float step = step_at(type.levels, 0);
  size_t moved = 0;
  for (size_t i = 0; i < tile.cols; ++i) {
    const size_t k = tile.columns.empty() ? i : tile.columns[i];
    const float code = tile.row(row)[i];
    const float scale = std::abs(tile.scales[row * tile.groups + i / type.group]);
    moved += code > type.levels.low && code < type.levels.high && scale != 0 &&
             std::abs(values[k] - source[k]) > 0.55F * step * scale;
  }
  return moved <= tile.cols / 32;
}

// Whether nearly all weights that were not pruned took the nearest code, as they do without data.
bool is_rounded_to_nearest(const float* values, const float* source, size_t cols, const Tile* tile,
                           size_t row) {
  if (tile != nullptr && tile->scheme.blocks != nullptr)
    return is_rounded_within_blocks(values, source, *tile, row);
  const Levels levels = tile != nullptr ? tile->scheme.codec->levels(tile->scheme) : Levels();
  size_t moved = 0;
  for (size_t k = 0; k < cols; ++k) {
    float step = std::abs(source[k]) / 64;
    if (tile != nullptr) {
      step = std::abs(tile->scales[row * tile->groups + k / tile->scheme.group_cols(cols)]);
      step *= step_at(levels, source[k] / step);
    }
    moved += values[k] != 0 && std::abs(values[k] - source[k]) > 0.51F * step;
  }
  return moved <= cols / 32;
}

// No scheme and no pattern zeroes 32 weights in a row that include the source's largest.
bool is_wiped(const float* values, const float* source, size_t cols) {
  const size_t top = std::max_element(source, source + cols,
                                      [](float a, float b) { return std::abs(a) < std::abs(b); }) -
                     source;
  const float* first = values + top / 32 * 32;
  return std::abs(source[top]) > 256 * kLeastStep && first + 32 <= values + cols &&
         std::count(first, first + 32, 0.0F) == 32;
}

}  // namespace

Tolerance tolerance_of(const Source& model) {
  const Manifest& manifest = model.manifest();
  Tolerance tolerance{.dequantized = !model.checkpoint().is_gguf()};
  for (const Weight& weight : model.weights()) {
    tolerance.coarsest_error = std::max(tolerance.coarsest_error, usual_error(weight));
    if (weight.scheme || weight.sparsity) tolerance.dequantized = false;
  }
  const Method* method =
      manifest.format ? method_of(manifest.format->read_recipe(manifest.json)) : nullptr;
  if (const Json& report = model.overlay().json; member(report, "skip_prune") == false)
    method = find_method("sparsify", string_member(report, "mode").value_or("unknown"));
  tolerance.calibrated = method == nullptr || method->needs_data();
  tolerance.names_method = method != nullptr;
  return tolerance;
}

RowCheck::RowCheck(const Matrix& matrix, const Weight& source, const Tolerance& tolerance)
    : layer_(matrix.layer),
      weight_(*matrix.view.weight),
      tolerance_(tolerance),
      is_copy_(!weight_.scheme && !weight_.sparsity && !has_packed_pieces(weight_) &&
               !(tolerance.dequantized && weight_.role.is_matrix())),
      knows_noise_(!tolerance.dequantized && !weight_.assembly) {
  const bool is_changed = weight_.change != ValueChange::None || source.change != ValueChange::None;
  if (source.scheme || source.dtype != weight_.dtype || is_changed)
    precision_ = weight_.dtype == DType::BF16  ? 0x1p-8
                 : weight_.dtype == DType::F16 ? 0x1p-11
                                               : 0x1p-24;
  if (is_changed) {
    precision_ = std::max(precision_, 0x1p-21);
    floor_ = 1;
  }
}

void RowCheck::refuse(size_t row, const std::string& fault) const {
  fail_tensor(weight_.path(), layer_.name,
              "{} in row {}; it is damaged, or --against is another model", fault, row);
}

void RowCheck::check_copy(const float* values, const float* source) const {
  for (size_t k = 0; k < layer_.cols; ++k) {
    const double allowed = precision_ * (std::abs(source[k]) + floor_);
    if (values[k] != source[k] && !(std::abs(values[k] - source[k]) <= allowed) &&
        !std::isnan(source[k])) {
      refuse(rows_.size() - 1, fmt::format("is not compressed, yet has {} for the source's {}",
                                           values[k], source[k]));
    }
  }
}

// A group's scale is in steps of its block's, so the block's largest weight bounds the errors.
double RowCheck::block_noise(const float* source, const Tile& tile) {
  const BlockType& type = *tile.scheme.blocks;
  double squares = 0;
  for (size_t first = 0; first < tile.cols; first += type.stored->weights) {
    float largest = 0;
    for (size_t i = first; i < first + type.stored->weights; ++i)
      largest = std::max(largest, std::abs(source[tile.columns.empty() ? i : tile.columns[i]]));
    const double step = 2 * largest / steps_of(type) + 10 * kLeastStep;
    squares += type.stored->weights * step * step;
  }
  return squares / 12;
}

// A damaged scale must not widen the limit, so a step counts only as far as the source needs it.
double RowCheck::rounding_noise(const float* source, const Tile& tile, size_t tile_row) {
  const Scheme& scheme = tile.scheme;
  if (scheme.blocks != nullptr) return block_noise(source, tile);
  const size_t group_cols = scheme.group_cols(tile.cols);
  const float* scales = &tile.scales[tile_row * tile.groups];
  const Levels levels = scheme.codec->levels(scheme);
  largest_.assign(tile.groups, 0);
  for (size_t k = 0; k < tile.cols; ++k) {
    float& largest = largest_[tile.group_of.empty() ? k / group_cols : tile.group_of[k]];
    largest = std::max(largest, std::abs(source[k]));
  }
  double squares = 0;
  for (size_t g = 0; g < tile.groups; ++g) {
    if (scales[g] == 0 && largest_[g] > 256 * kLeastStep)
      refuse(rows_.size() - 1, "has a scale of zero for weights that are not zero");
    double scale = std::abs(scales[g]);
    if (scheme.block_rows == 1)
      scale = std::min(scale, 2.5 * largest_[g] / (levels.high - levels.low));
    const double step = scale * step_at(levels, 0);
    squares += std::min(group_cols, tile.cols - g * group_cols) * (step + kLeastStep) *
               (step + kLeastStep);
  }
  squares += rows_.back().source * levels.spacing.relative * levels.spacing.relative;
  return squares / 12;
}

// Of the weights that became zero, the two largest in each run.
double RowCheck::pruned_squares(const float* values, const float* source) const {
  double squares = 0;
  for (size_t first = 0; first < layer_.cols; first += weight_.sparsity->run) {
    std::array<double, 2> largest{};
    for (size_t k = first; k < std::min(first + weight_.sparsity->run, layer_.cols); ++k) {
      if (values[k] == 0) largest[1] = std::max(largest[1], double{source[k]} * source[k]);
      if (largest[1] > largest[0]) std::swap(largest[0], largest[1]);
    }
    squares += largest[0] + largest[1];
  }
  return squares;
}

void RowCheck::add(const float* values, const float* source, const Tile* tile, size_t tile_row) {
  Row& row = rows_.emplace_back();
  for (size_t k = 0; k < layer_.cols; ++k) {
    if (!std::isfinite(source[k])) continue;
    const double error = std::abs(double{values[k]} - source[k]);
    row.error += error * error;
    row.source += double{source[k]} * source[k];
    row.along += double{source[k]} * values[k];
    max_abs_error = std::max(max_abs_error, error);
  }
  squared_error += row.error;
  squared_source += row.source;
  if (is_copy_) return check_copy(values, source);
  if (weight_.sparsity) row.error = std::max(row.error - pruned_squares(values, source), 0.0);
  row.noise = row.source * (precision_ * precision_ + 1e-12);
  if (tile != nullptr) row.noise += rounding_noise(source, *tile, tile_row);
  wiped_rows_ += is_wiped(values, source, layer_.cols);
  nearest_rows_ += is_rounded_to_nearest(values, source, layer_.cols, tile, tile_row);
  // BitNet's three values clip most rows.
  const bool is_ternary =
      weight_.sparsity && weight_.scheme && weight_.scheme->block_rows == kAllRows;
  if ((weight_.scheme && tile == nullptr) || is_ternary) knows_noise_ = false;
}

void RowCheck::finish(bool calibrated) const {
  if (is_copy_ || max_abs_error <= 1e-4) return;
  double along = 0;
  for (const Row& row : rows_) along += row.along;
  if (squared_error >= squared_source && (!calibrated || along < squared_source / 4)) {
    fail_tensor(weight_.path(), layer_.name,
                "is no nearer to the source's than zeros are; it is damaged, or --against is "
                "another model");
  }
  double usual_noise = 0;
  for (const Row& row : rows_) usual_noise += row.noise / rows_.size();
  const double usual_source = squared_source / rows_.size();
  // A calibrated method moves a few rows far, to make up for the errors of earlier layers.
  const bool was_moved = calibrated && !looks_data_free();
  size_t strays_left = was_moved ? rows_.size() / 8 : 0;
  for (size_t r = 0; r < rows_.size(); ++r) {
    const Row& row = rows_[r];
    const double size = std::max(row.source, usual_source);
    const double inherited = tolerance_.coarsest_error * tolerance_.coarsest_error * size;
    const double allowed =
        calibrated ? kCalibratedSlack * std::sqrt(std::max({row.noise, usual_noise, inherited}))
                   : kDataFreeSlack * std::sqrt(row.noise);
    const bool is_far = knows_noise_ && std::sqrt(row.error) > allowed;
    const bool is_unrelated = row.source > usual_source / 9 && row.along <= 0;
    if ((is_far || is_unrelated) && (strays_left-- == 0 || (is_unrelated && row.along == 0))) {
      refuse(r, is_far ? fmt::format("is further from the source than {} allows",
                                     storage_name(weight_))
                       : "has nothing in common with the source");
    }
  }
  if (wiped_rows_ > rows_.size() / 8 && !(weight_.sparsity && weight_.scheme))
    fail_tensor(weight_.path(), layer_.name,
                "has zeros where the source's weights are largest; it is damaged");
}

}  // namespace bitpress
