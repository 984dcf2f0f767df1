// Takes a tile's rows through the searches of block_search-inl.h: whole, or a few columns at a
// time.

#include <numeric>

#include "codecs/block_types.h"
#ifndef TUNE
#define TUNE(name, usual)                                               \
  ([] {                                                                 \
    static const float v = getenv(name) ? atof(getenv(name)) : (usual); \
    return v;                                                           \
  }())
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/block_fit.cpp"
#include <hwy/foreach_target.h>

#include "codecs/block_search-inl.h"
#include "codecs/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitpress::HWY_NAMESPACE {

constexpr size_t kBlockCols = 256;  // at most
constexpr size_t kPanelSize = (kBlockCols + kPanelSlack) * kLanes;

// Moves what each lane has chosen to or from its row of a tile.
class TileLanes {
 public:
  TileLanes(Tile& tile, size_t row, size_t end_row)
      : tile_(tile), row_(row), count_(std::min(kLanes, end_row - row)) {
    for (size_t i = 0; i < count_; ++i) factors_[i].emplace(tile, row + i);
  }

  Line upper(size_t block) const {
    uint32_t pairs[kLanes] = {};
    for (size_t i = 0; i < count_; ++i) std::memcpy(&pairs[i], &factors_[i]->blocks[block], 4);
    const VU both = hn::LoadU(DU(), pairs);
    return {from_f16(both), from_f16(hn::ShiftRight<16>(both))};
  }

  void put_upper(size_t block, const Line& upper) const {
    uint32_t pairs[kLanes];
    hn::StoreU(to_f16(upper.scale) | hn::ShiftLeft<16>(to_f16(upper.offset)), DU(), pairs);
    for (size_t i = 0; i < count_; ++i) std::memcpy(&factors_[i]->blocks[block], &pairs[i], 4);
  }

  void put_group(size_t group, const Line& steps, const Line& line) const {
    float numbers[4][kLanes];
    store(steps.scale, numbers[0]);
    store(steps.offset, numbers[1]);
    store(line.scale, numbers[2]);
    store(line.offset, numbers[3]);
    for (size_t i = 0, at = row_ * tile_.groups + group; i < count_; ++i, at += tile_.groups) {
      factors_[i]->steps[group] = static_cast<int8_t>(numbers[0][i]);
      factors_[i]->offset_steps[group] = static_cast<int8_t>(numbers[1][i]);
      tile_.scales[at] = numbers[2][i];
      if (!tile_.offsets.empty()) tile_.offsets[at] = numbers[3][i];
    }
  }

  // It spoils the levels.
  void put_levels(size_t first_col, size_t cols, float* levels) const {
    for (size_t k = 0; k < cols * kLanes; k += kLanes)
      store(load(levels + k) + splat(kRounder), levels + k);
    store_codes(levels, row_, first_col, cols, tile_);
  }

 private:
  Tile& tile_;
  size_t row_, count_;
  std::optional<RowFactors<int8_t>> factors_[kLanes];
};

// A few large weights make a model's huge activations, and no statistic of the inputs shows which.
// So an error counts for more, the further its weight stands out from those beside it.
void weigh_errors(const float* weights, const float* importance, size_t cols, float* costs) {
  VF squares = splat(0x1p-80F);
  for (size_t k = 0; k < cols; ++k)
    squares += load(weights + k * kLanes) * load(weights + k * kLanes);
  const VF per_variance = splat(static_cast<float>(cols)) / squares;
  const VF a = splat(TUNE("PA", 0.1F)), b = splat(TUNE("PB", 0.0025F));
  for (size_t k = 0; k < cols; ++k) {
    const VF excess = load(weights + k * kLanes) * load(weights + k * kLanes) * per_variance;
    store(splat(importance[k]) * (splat(1) + excess * (a + excess * b)), costs + k * kLanes);
  }
}

// The arithmetic of ggml's own rounding, for blocks of one group with even levels.
Line round_as_ggml(const BlockType& type, const float* weights, float* levels) {
  const Levels& range = type.levels;
  VF low = load(weights);
  VF high = low;
  VF peak = splat(0);
  for (size_t k = 0; k < type.group; ++k) {
    const VF x = load(weights + k * kLanes);
    low = at_most(low, x);
    high = at_least(high, x);
    peak = select(magnitude(x) > magnitude(peak), x, peak);
  }
  const bool is_bytes = range.low == -range.high;
  const VF scale = type.has_offsets ? (high - low) / splat(range.high)
                   : is_bytes       ? magnitude(peak) / splat(range.high)
                                    : peak / splat(range.low);
  const VF per_scale = quotient(splat(1), scale);
  if (!type.has_offsets) low = splat(0);
  for (size_t k = 0; k < type.group; ++k) {
    const VF x = (load(weights + k * kLanes) - low) * per_scale;
    const VF whole = hn::Trunc(x);
    store(is_bytes ? whole + hn::Trunc((x - whole) * splat(2))
                   : at_most(hn::Trunc(x + splat(0.5F - range.low)) + splat(range.low),
                             splat(range.high)),
          levels + k * kLanes);
  }
  return nearest_f16(Line{scale, hn::Neg(low)});
}

// Each column's importance, about 1; and how a row's errors cancel on the inputs' mean, which can
// be half of their energy. That is GPTQ by groups, for a Hessian of a diagonal and one outer
// product.
struct ColumnCosts {
  ColumnCosts(const FitOptions& options, size_t cols, size_t group)
      : importance(options.importance.begin(), options.importance.end()),
        gains(options.means.size()) {
    importance.resize(cols, 1);
    float slack = 1;
    for (size_t end = gains.size(); end > 0; end -= group) {
      const float later = slack;
      for (size_t k = end - group; k < end; ++k)
        slack += options.means[k] * options.means[k] / importance[k];
      for (size_t k = end - group; k < end; ++k) {
        gains[k] = options.means[k] / importance[k] / slack;
        importance[k] += options.means[k] * options.means[k] / later;
      }
    }
    const double mean = std::accumulate(importance.begin(), importance.end(), 0.0) / cols;
    for (float& value : importance)
      value = std::isnormal(mean) ? std::max(static_cast<float>(value / mean), 1e-6F) : 1;
  }

  std::vector<float> importance;
  std::vector<float> gains;  // how far each weight moves for the error so far; empty without means
};

RoundResult check_weights(const float* weights, size_t cols) {
  VU largest = mask(0);
  for (size_t k = 0; k < cols; ++k)
    largest = hn::Max(largest, bits_of(magnitude(load(weights + k * kLanes))));
  if (!hn::AllTrue(DF(), hn::IsFinite(float_of(largest)))) return RoundResult::NotFinite;
  return hn::AllTrue(DF(), float_of(largest) < splat(0x1p30F)) ? RoundResult::Ok
                                                               : RoundResult::ScaleOutOfRange;
}

template <class Rule>
class BlockFit {
 public:
  BlockFit(const Rule& rule, const FitOptions& options, Tile& tile, bool only_upper)
      : type_(*tile.scheme.blocks),
        search_(type_, rule, options.effort),
        options_(options),
        columns_(options, tile.cols, type_.group),
        tile_(tile),
        only_upper_(only_upper) {}

  RoundResult run(const Rows& weights) {
    const size_t width = type_.stored->weights;
    for (size_t row = 0; row < tile_.rows; row += kLanes) {
      const TileLanes lanes(tile_, row, tile_.rows);
      error_on_mean_ = splat(0);
      for (size_t first = 0; first < tile_.cols; first += kBlockCols) {
        const size_t cols = std::min(kBlockCols, tile_.cols - first);
        load_panel(weights, row, first, cols, weights_);
        if (const RoundResult result = check_weights(weights_, cols); result != RoundResult::Ok)
          return result;
        weigh_errors(weights_, &columns_.importance[first], cols, costs_);
        for (size_t k = 0; k < cols; k += width) {
          if (!fit_block(lanes, first + k, k * kLanes)) return RoundResult::ScaleOutOfRange;
        }
        if (!only_upper_) lanes.put_levels(first, cols, levels_);
      }
    }
    return RoundResult::Ok;
  }

 private:
  // The block from this column on, which lies `at` this place in the panels.
  bool fit_block(const TileLanes& lanes, size_t col, size_t at) {
    const Weighted block{weights_ + at, costs_ + at, type_.stored->weights};
    const bool is_plain = options_.effort == Effort::Plain;
    const bool is_ggmls = is_plain && type_.groups() == 1 && std::is_same_v<Rule, EvenRule>;
    FreeFit free[16];
    for (size_t g = 0; g < type_.groups() && !is_ggmls; ++g)
      free[g] = search_.fit_freely(block.part(g * type_.group, type_.group));
    Line upper =
        is_ggmls ? round_as_ggml(type_, block.weights, levels_ + at) : search_.upper_of(free);
    if (!hn::AllTrue(DF(), hn::IsFinite(magnitude(upper.scale) + magnitude(upper.offset))))
      return false;

    Line steps[16] = {{splat(1), splat(1)}};
    if (!is_ggmls && !only_upper_) {
      round_groups(block, col, free, upper, steps, levels_ + at);
      if (!is_plain) upper = search_.refit(block, steps, levels_ + at, upper);
    }
    lanes.put_upper(col / block.cols, upper);
    for (size_t g = 0; g < type_.groups() && !only_upper_; ++g) {
      const Line line = search_.line_of(upper, steps[g]);
      lanes.put_group(col / type_.group + g, steps[g], line);
      error_on_mean_ = add_error_on_mean(error_on_mean_, block, col, g, line, levels_ + at);
    }
    return true;
  }

  void round_groups(const Weighted& block, size_t col, const FreeFit* free, const Line& upper,
                    Line* steps, float* levels) const {
    VF error = error_on_mean_;
    for (size_t g = 0, first = 0; g < type_.groups(); ++g, first += type_.group) {
      Weighted group = block.part(first, type_.group);
      float aims[32 * kLanes];
      if (!columns_.gains.empty()) {
        for (size_t k = 0; k < group.cols; ++k)
          store(group.x(k) + error * splat(columns_.gains[col + first + k]), aims + k * kLanes);
        group.weights = aims;
      }
      steps[g] = search_.choose_steps(group, free[g], upper);
      const Line line = search_.line_of(upper, steps[g]);
      search_.round(group, line, levels + first * kLanes);
      error = add_error_on_mean(error, block, col, g, line, levels);
    }
  }

  HWY_INLINE VF add_error_on_mean(VF sum, const Weighted& block, size_t col, size_t group,
                                  const Line& line, const float* levels) const {
    if (columns_.gains.empty()) return sum;
    for (size_t k = group * type_.group; k < (group + 1) * type_.group; ++k)
      sum += (block.x(k) - line.at(load(levels + k * kLanes))) * splat(options_.means[col + k]);
    return sum;
  }

  const BlockType& type_;
  BlockSearch<Rule> search_;
  const FitOptions& options_;
  ColumnCosts columns_;
  Tile& tile_;
  bool only_upper_;
  VF error_on_mean_;
  float weights_[kPanelSize], costs_[kPanelSize], levels_[kPanelSize] = {};
};

// Rounds a run from its last column to its first, each aiming to cancel the errors so far.
template <class Rule>
class RunFit {
 public:
  RunFit(const Rule& rule, const ColumnRun& run, Tile& tile)
      : type_(*tile.scheme.blocks), search_(type_, rule, Effort::Thorough), run_(run), tile_(tile) {
    // Within a group the search knows nothing of feedback, so a column costs all that it adds
    // there.
    for (size_t k = 0; k < kCols; ++k) {
      for (size_t j = k / type_.group * type_.group; j <= k; ++j)
        importance_[k] += factor(j, k) * factor(j, k);
    }
    const float mean = std::accumulate(importance_, importance_ + kCols, 0.0F) / kCols;
    for (float& value : importance_) value /= mean;
  }

  void run() {
    for (size_t done = 0; done < run_.rows; done += kLanes) {
      const size_t count = std::min(kLanes, run_.rows - done);
      const TileLanes lanes(tile_, run_.first_row + done, run_.first_row + run_.rows);
      std::fill_n(wanted_, kSize, 0);
      for (size_t k = 0; k < kCols; ++k)
        std::copy_n(run_.values + k * run_.stride + done, count, wanted_ + k * kLanes);
      weigh_errors(wanted_, importance_, kCols, costs_);
      for (size_t end = kCols; end > 0; end -= type_.group) settle_group(lanes, end - type_.group);
      for (size_t k = 0; k < kCols; ++k) {
        float values[kLanes];
        store(load(wanted_ + k * kLanes) - load(errors_ + k * kLanes), values);
        std::copy_n(values, count, run_.values + k * run_.stride + done);
      }
      lanes.put_levels(run_.first_col, kCols, levels_);
    }
  }

 private:
  static constexpr size_t kCols = ColumnRun::kCols;
  static constexpr size_t kSize = (kCols + kPanelSlack) * kLanes;

  float factor(size_t row, size_t col) const { return run_.factor[row * kCols + col]; }

  // Gives these columns the values that would cancel the later ones' errors.
  void aim(size_t first, size_t count) {
    for (size_t k = first + count; k-- > first;) {
      VF sum = splat(0);
      for (size_t j = k + 1; j < kCols; ++j)
        sum += splat(factor(k, j)) * load(errors_ + j * kLanes);
      const VF move = sum / splat(factor(k, k));
      store(load(wanted_ + k * kLanes) + move, aims_ + k * kLanes);
      store(splat(0) - move, errors_ + k * kLanes);
    }
  }

  void settle_group(const TileLanes& lanes, size_t first) {
    const size_t col = run_.first_col + first;
    const Weighted all{aims_, costs_, kCols};
    aim(first, type_.group);
    const FreeFit free = search_.fit_freely(all.part(first, type_.group));
    const size_t block = col / type_.stored->weights;
    if (type_.groups() == 1) lanes.put_upper(block, search_.upper_of(&free));
    const Line upper = lanes.upper(block);
    const Line steps = search_.choose_steps(all.part(first, type_.group), free, upper);
    const Line line = search_.line_of(upper, steps);
    lanes.put_group(col / type_.group, steps, line);

    const size_t unit = TUNE("INNER", 1) ? Rule::unit() : type_.group;
    for (size_t end = first + type_.group; end > first; end -= unit) {
      aim(end - unit, unit);
      search_.round(all.part(end - unit, unit), line, levels_ + (end - unit) * kLanes);
      for (size_t k = (end - unit) * kLanes; k < end * kLanes; k += kLanes)
        store(load(wanted_ + k) - line.at(load(levels_ + k)), errors_ + k);
    }
  }

  const BlockType& type_;
  BlockSearch<Rule> search_;
  const ColumnRun& run_;
  Tile& tile_;
  float importance_[kCols] = {};
  float wanted_[kSize], aims_[kSize], costs_[kSize], errors_[kSize], levels_[kSize] = {};
};

template <class Work>
auto with_rule(const BlockType& type, Work work) {
  if (type.codebook != nullptr) return work(CodebookRule{*type.codebook});
  return type.levels.table_size > 0 ? work(TableRule(type.levels)) : work(EvenRule{type.levels});
}

RoundResult fit_rows(const Rows& weights, const FitOptions& options, Tile& tile, bool only_upper) {
  make_room_for_factors(tile);
  return with_rule(*tile.scheme.blocks, [&](const auto& rule) HWY_ATTR {
    return BlockFit(rule, options, tile, only_upper).run(weights);
  });
}

void settle_run(const ColumnRun& run, Tile& tile) {
  with_rule(*tile.scheme.blocks, [&](const auto& rule) HWY_ATTR { RunFit(rule, run, tile).run(); });
}

}  // namespace bitpress::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitpress {

HWY_EXPORT(fit_rows);
HWY_EXPORT(settle_run);

RoundResult fit_blocks(const Rows& weights, const FitOptions& options, Tile& tile) {
  return HWY_DYNAMIC_DISPATCH(fit_rows)(weights, options, tile, false);
}

RoundResult start_blocks(const Rows& weights, const FitOptions& options, Tile& tile) {
  return HWY_DYNAMIC_DISPATCH(fit_rows)(weights, options, tile, true);
}

void settle_blocks(const ColumnRun& run, Tile& tile) {
  HWY_DYNAMIC_DISPATCH(settle_run)(run, tile);
}

}  // namespace bitpress
#endif
