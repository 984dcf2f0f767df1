// Fits a codec whose groups stand alone, with a lane for each row. The codec's file gives a Rule:
//
//   Levels levels;
//   Grid grid(Range, float stretch)   the one that just holds the range divided by `stretch`
//   Grid search(Group, Effort)        a better one; the two searches below may find it
//   VF round(VF value)                the nearest level to a value from levels.low to levels.high
//   VU encode(VF value, VF zero)      in each lowest byte, the code for weight / scale

#if defined(BITPRESS_CODECS_FIT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BITPRESS_CODECS_FIT_INL_H
#undef BITPRESS_CODECS_FIT_INL_H
#else
#define BITPRESS_CODECS_FIT_INL_H
#endif

#include <utility>
#include <vector>

#include "codecs/codec.h"
#include "codecs/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitpress::HWY_NAMESPACE {

// Some columns of a panel.
struct Group {
  const float* weights;
  size_t cols;
  Range range;
  const float* importance;

  HWY_INLINE VF operator[](size_t col) const { return load(weights + col * kLanes); }
};

// A search's candidates, evenly spread.
struct Stretches {
  float first, last;

  float at(size_t i, size_t count) const { return first + (last - first) * i / (count - 1); }
};

// Comparing the floats as integers also lets infinity and NaN through, as the extremes.
HWY_INLINE Range range_of(const float* group, size_t cols) {
  VU most_negative = mask(0x80000000);
  VI most_positive = hn::Zero(DI());
#pragma GCC unroll 4
  for (size_t k = 0; k < cols; ++k) {
    const VF x = load(group + k * kLanes);
    most_negative = hn::Max(most_negative, bits_of(x));
    most_positive = hn::Max(most_positive, hn::BitCast(DI(), x));
  }
  return {float_of(most_negative), hn::BitCast(DF(), most_positive)};
}

// A few large weights make a model's huge activations, and no statistic of the inputs shows which.
// So an error counts for more, the further its weight stands out from the group: twice at 4.5
// deviations, and tenfold at 8.
class Prominence {
 public:
  HWY_INLINE Prominence(const Group& group, VF per_unit) {
    VF squares[2] = {splat(0), splat(0x1p-20F)};
#pragma GCC unroll 2
    for (size_t k = 0; k < group.cols; ++k) {
      const VF x = group[k] * per_unit;
      squares[0] = std::exchange(squares[1], squares[0] + x * x);
    }
    cost_ = splat(0.05F * static_cast<float>(group.cols)) / (squares[0] + squares[1]);
  }

  // Of a weight times `per_unit`.
  HWY_INLINE VF operator()(VF x) const {
    const VF excess = x * x * cost_;
    return splat(1) + excess * excess;
  }

 private:
  VF cost_;
};

// The candidate with the least squared error, weighted by importance; of equals, the plain one.
template <class Rule>
HWY_INLINE Grid least_error_grid(const Rule& rule, const Group& group, Stretches stretches,
                                 size_t count) {
  const VF per_unit = splat(1) / at_least(largest_of(group.range), splat(0x1p-60F));
  const Prominence prominence(group, per_unit);
  thread_local Buffer<float> buffer;
  float* costs = buffer.resize(group.cols * kLanes);
  for (size_t k = 0; k < group.cols; ++k)
    store(prominence(group[k] * per_unit) * splat(group.importance[k]), costs + k * kLanes);

  Grid best = rule.grid(group.range, 1);
  VF least = splat(INFINITY);
  for (size_t c = 0; c <= count; ++c) {
    const Grid grid = c == 0 ? best : rule.grid(group.range, stretches.at(c - 1, count));
    const VF per_scale = splat(1) / grid.scale;
    const VF low = splat(rule.levels.low) - grid.zero;
    const VF high = splat(rule.levels.high) - grid.zero;
    VF loss = splat(0);
    for (size_t k = 0; k < group.cols; ++k) {
      const VF level = rule.round(clamp(group[k] * per_scale, low, high));
      const VF error = (group[k] - level * grid.scale) * per_unit;
      loss = loss + error * error * load(costs + k * kLanes);
    }
    const auto better = loss < least;
    least = select(better, loss, least);
    best = {select(better, grid.scale, best.scale), select(better, grid.zero, best.zero)};
  }
  return best;
}

// Keeps a float's first kBits significant bits.
template <int kBits>
HWY_INLINE VF shorten(VF value) {
  return float_of(bits_of(value) & mask(~0U << (24 - kBits)));
}

// Rounds the group on each candidate's grid, and takes the codes that point most nearly in the
// weights' direction. The Rule also needs a scale_type().
//
// A least-squares scale would shrink every row a little, and that error adds up through a model
// where noise does not. So the scale is the one that leaves no error along the weights.
template <class Rule>
HWY_INLINE Grid best_aligned_grid(const Rule& rule, const Group& group, Stretches stretches) {
  constexpr size_t kCandidates = 6;
  // Weights are taken relative to the largest, so that no sum overflows.
  const VF unit = at_least(largest_of(group.range), splat(0x1p-60F));
  const VF per_unit = splat(1) / unit;
  const Prominence prominence(group, per_unit);

  VF zero[kCandidates];
  VF low[kCandidates];
  VF high[kCandidates];
  VF per_scale[kCandidates];
  VF xq[kCandidates];
  VF qq[kCandidates];
#pragma GCC unroll 8
  for (size_t c = 0; c < kCandidates; ++c) {
    const Grid grid = rule.grid(group.range, stretches.at(c, kCandidates));
    zero[c] = grid.zero;
    low[c] = splat(rule.levels.low) - grid.zero;
    high[c] = splat(rule.levels.high) - grid.zero;
    per_scale[c] = splat(1) / grid.scale;
    xq[c] = qq[c] = splat(0);
  }
  VF xx = splat(0);
  for (size_t k = 0; k < group.cols; ++k) {
    const VF weight = group[k];
    const VF x = weight * per_unit;
    // With these lengths the products below are exact, so fused and plain multiply-add agree.
    const VF w = shorten<8>(prominence(x) * splat(group.importance[k]));
    const VF wx = shorten<16>(w * x);
    xx = xx + wx * x;
#pragma GCC unroll 8
    for (size_t c = 0; c < kCandidates; ++c) {
      const VF q = rule.round(clamp(weight * per_scale[c], low[c], high[c]));
      xq[c] = hn::MulAdd(wx, q, xq[c]);
      qq[c] = hn::MulAdd(w * q, q, qq[c]);
    }
  }

  VF best_fit = splat(0);
  Grid best = rule.grid(group.range, 1);
#pragma GCC unroll 8
  for (size_t c = 0; c < kCandidates; ++c) {
    const VF fit = xq[c] / qq[c] * xq[c];  // NaN if every code is zero
    const auto better = fit > best_fit;
    best_fit = select(better, fit, best_fit);
    best = {select(better, xx / xq[c] * unit, best.scale), select(better, zero[c], best.zero)};
  }
  return {storable(rule.scale_type(), best.scale), best.zero};
}

// Replaces each weight by a word whose lowest byte is its code.
template <class Rule>
HWY_INLINE void encode_group(const Rule rule, const Grid& grid, float* group, size_t cols) {
#pragma GCC unroll 4
  for (size_t k = 0; k < cols; ++k) {
    const VU code = rule.encode(load(group + k * kLanes) / grid.scale, grid.zero);
    store(float_of(code), group + k * kLanes);
  }
}

// Rounds a row so that its errors cancel on the inputs' mean, which can be half of their energy.
// This is GPTQ for a Hessian of a diagonal and one outer product, which needs only a running sum.
class MeanFeedback {
 public:
  // Raises each column's importance by what the columns after it cannot make up for.
  MeanFeedback(std::span<const float> means, std::vector<float>& importance)
      : means_(means.begin(), means.end()), gains_(means.empty() ? 0 : importance.size()) {
    means_.resize(gains_.size());
    float slack = 1;
    for (size_t k = gains_.size(); k-- > 0;) {
      const float variance = importance[k];
      importance[k] += means_[k] * means_[k] / slack;
      gains_[k] = means_[k] / slack / importance[k];
      slack += means_[k] * means_[k] / variance;
    }
  }

  explicit operator bool() const { return !gains_.empty(); }

  // Moves each weight to the value that it should be rounded from, and gives the new sum.
  template <class Rule>
  HWY_INLINE VF aim(const Rule& rule, const Grid& grid, float* group, size_t first, size_t cols,
                    VF sum) const {
    const VF low = splat(rule.levels.low) - grid.zero;
    const VF high = splat(rule.levels.high) - grid.zero;
    for (size_t k = 0; k < cols; ++k) {
      const VF weight = load(group + k * kLanes);
      const VF aim = select(weight == splat(0), weight, weight + sum * splat(gains_[first + k]));
      const VF level = rule.round(clamp(aim / grid.scale, low, high));
      sum = sum + (weight - level * grid.scale) * splat(means_[first + k]);
      store(aim, group + k * kLanes);
    }
    return sum;
  }

 private:
  std::vector<float> means_, gains_;
};

HWY_INLINE bool all_finite(VF value) { return hn::AllTrue(DF(), hn::IsFinite(value)); }

// The range of a group over all the rows of its block, the same in every lane.
inline Range block_range(const Rows& weights, size_t first_row, size_t rows, size_t col,
                         size_t cols, float* panel) {
  VU largest = mask(0);
  for (size_t row = first_row; row < std::min(first_row + rows, weights.rows); row += kLanes) {
    load_panel(weights, row, col, cols, panel);
    const Range range = range_of(panel, cols);
    largest = hn::Max(largest, hn::Max(bits_of(hn::Abs(range.low)), bits_of(range.high)));
  }
  return {splat(0), float_of(hn::MaxOfLanes(DU(), largest))};
}

// A Codec's `fit`.
template <class Rule>
RoundResult fit_groups(const Rule rule, const Rows& weights, const FitOptions& options,
                       Tile& tile) {
  const Scheme scheme = tile.scheme;
  const size_t group_cols = scheme.group_cols(tile.cols);
  const size_t groups_at_once = scheme.block_rows > 1 ? 1 : ceil_div(128, group_cols);

  thread_local Buffer<float> panel_buffer;
  thread_local std::vector<float> importance;
  float* panel = panel_buffer.resize((groups_at_once * group_cols + kPanelSlack) * kLanes);
  const bool searches = options.effort != Effort::Plain && scheme.block_rows == 1;
  if (searches || !options.means.empty()) {
    importance.assign(options.importance.begin(), options.importance.end());
    importance.resize(tile.groups * group_cols, 1);
  }
  const MeanFeedback feedback(options.means, importance);
  std::vector<float> block_largest(scheme.block_rows > 1 ? tile.groups : 0);

  for (size_t row = 0; row < tile.rows; row += kLanes) {
    VF error_on_mean = splat(0);
    for (size_t first = 0; first < tile.groups; first += groups_at_once) {
      const size_t count = std::min(groups_at_once, tile.groups - first);
      if (scheme.block_rows == kAllRows) {
        block_largest[first] = options.largest;
      } else if (scheme.block_rows > 1 && row % scheme.block_rows == 0) {
        block_largest[first] = hn::GetLane(
            block_range(weights, row, scheme.block_rows, first * group_cols, group_cols, panel)
                .high);
      }
      load_panel(weights, row, first * group_cols, count * group_cols, panel);
      for (size_t g = first; g < first + count; ++g) {
        float* group = panel + (g - first) * group_cols * kLanes;
        const Range range = scheme.block_rows > 1 ? Range{splat(0), splat(block_largest[g])}
                                                  : range_of(group, group_cols);
        if (!all_finite(range.low + range.high)) return RoundResult::NotFinite;
        Grid grid = rule.grid(range, 1);
        if (searches && all_finite(grid.scale)) {
          grid =
              rule.search({group, group_cols, range, &importance[g * group_cols]}, options.effort);
        }
        if (!all_finite(grid.scale)) return RoundResult::ScaleOutOfRange;
        if (feedback)
          error_on_mean =
              feedback.aim(rule, grid, group, g * group_cols, group_cols, error_on_mean);
        encode_group(rule, grid, group, group_cols);

        float scales[kLanes];
        int8_t zeros[kLanes];
        store(grid.scale, scales);
        store_narrow<uint8_t>(bits_of(grid.zero + splat(kRounder)), zeros);
        float* scale_out = &tile.scales[row * tile.groups + g];
        int8_t* zero_out = &tile.zeros[row * tile.groups + g];
        for (size_t i = 0, n = std::min(kLanes, tile.rows - row), step = tile.groups; i < n; ++i) {
          scale_out[i * step] = scales[i];
          zero_out[i * step] = zeros[i];
        }
      }
      store_codes(panel, row, first * group_cols, count * group_cols, tile);
    }
  }
  return RoundResult::Ok;
}

}  // namespace bitpress::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
