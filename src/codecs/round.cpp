#include "codecs/round.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/round.cpp"
#include <hwy/foreach_target.h>

#include "codecs/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitpress::HWY_NAMESPACE {

// The least and the greatest weight of each lane's group, widened to include zero.
struct Range {
  VF low;
  VF high;
};

// Codes run from `low` to `high` around `zero`, and stand for multiples of `scale`.
struct Grid {
  VF scale;
  VF zero;
  VF low;
  VF high;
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

// The scale as it will be stored, kept away from zero.
HWY_INLINE VF storable(const Scheme& scheme, VF scale) {
  constexpr float kLeastHalf = 168.0F / (1 << 24);  // 1e-5 in F16, AutoRound's floor
  const bool wide = scheme.number == Number::Fp8 && scheme.scale_dtype != DType::F16;
  const VF least = splat(wide ? 0x1p-100F : kLeastHalf);
  const VF rounded = round_to(scheme.scale_dtype, scale);
  return hn::IfThenElse(rounded < splat(0), hn::Min(rounded, hn::Neg(least)),
                        hn::Max(rounded, least));
}

// The grid that just holds the range after it has been stretched by `stretch`.
HWY_INLINE Grid grid_for(const Scheme& scheme, const Range& range, float stretch) {
  const VF largest = hn::Max(range.high, hn::Neg(range.low));
  if (scheme.number == Number::Fp8) {
    return {storable(scheme, largest / splat(448 * stretch)), splat(0), splat(-448), splat(448)};
  }
  const auto half = static_cast<float>(1 << (scheme.bits - 1));
  if (!scheme.symmetric) {
    const VF levels = splat(2 * half - 1);
    const VF scale = storable(scheme, (range.high - range.low) / (levels * splat(stretch)));
    const VF below = hn::Min(round_even(hn::Neg(range.low) / (scale * splat(stretch))), levels);
    return {scale, below - splat(half), hn::Neg(below), levels - below};
  }
  // There is one more code below zero than above. A scale of either sign gives it to the largest
  // weight; kernels that multiply integers get the positive scales that they are tested with.
  const VF signed_largest = hn::IfThenElse(range.high < largest, largest, hn::Neg(largest));
  const VF scale = scheme.activations == Activations::Float
                       ? signed_largest / splat(half * stretch)
                       : largest / splat((half - 0.5F) * stretch);
  return {storable(scheme, scale), splat(0), splat(-half), splat(half - 1)};
}

// Keeps a float's first kBits significant bits.
template <int kBits>
HWY_INLINE VF shorten(VF value) {
  return float_of(bits_of(value) & mask(~0U << (24 - kBits)));
}

// Rounds the group on each candidate's grid, and takes the codes that point most nearly in the
// weights' direction.
//
// A least-squares scale would shrink every row a little, and that error adds up through a model
// where noise does not. So the scale is the one that leaves no error along the weights.
template <bool kFp8>
HWY_INLINE Grid search_grid(const Scheme& scheme, const Range& range, const float* group,
                            size_t cols, const Stretches& stretches, const float* importance) {
  constexpr float kOutlierCost = 0.15F;  // a weight of 4 deviations counts about sevenfold
  // Weights are taken relative to the largest, so that no sum overflows.
  const VF unit = hn::Max(hn::Max(range.high, hn::Neg(range.low)), splat(0x1p-60F));
  const VF per_unit = splat(1) / unit;
  VF squares[2] = {splat(0), splat(0x1p-20F)};
#pragma GCC unroll 2
  for (size_t k = 0; k < cols; ++k) {
    const VF x = load(group + k * kLanes) * per_unit;
    squares[0] = std::exchange(squares[1], squares[0] + x * x);
  }
  const VF outlier_cost =
      splat(kOutlierCost * static_cast<float>(cols)) / (squares[0] + squares[1]);

  Grid grids[kCandidates];
  VF per_scale[kCandidates];
  VF xq[kCandidates];
  VF qq[kCandidates];
#pragma GCC unroll 8
  for (size_t c = 0; c < kCandidates; ++c) {
    grids[c] = grid_for(scheme, range, stretches[c]);
    per_scale[c] = splat(1) / grids[c].scale;
    xq[c] = qq[c] = splat(0);
  }
  VF xx = splat(0);
  for (size_t k = 0; k < cols; ++k) {
    const VF weight = load(group + k * kLanes);
    const VF x = weight * per_unit;
    const VF excess = x * x * outlier_cost;
    // With these lengths the products below are exact, so fused and plain multiply-add agree.
    const VF w = shorten<8>((splat(1) + excess * excess) * splat(importance[k]));
    const VF wx = shorten<16>(w * x);
    xx = xx + wx * x;
#pragma GCC unroll 8
    for (size_t c = 0; c < kCandidates; ++c) {
      const VF steps = clamp(weight * per_scale[c], grids[c].low, grids[c].high);
      const VF q = kFp8 ? round_to_fp8(steps) : hn::Round(steps);
      xq[c] = hn::MulAdd(wx, q, xq[c]);
      qq[c] = hn::MulAdd(w * q, q, qq[c]);
    }
  }

  VF best_fit = splat(0);
  Grid best = grid_for(scheme, range, 1);
#pragma GCC unroll 8
  for (size_t c = 0; c < kCandidates; ++c) {
    const VF fit = xq[c] / qq[c] * xq[c];  // NaN if every code is zero
    const auto better = fit > best_fit;
    best_fit = hn::IfThenElse(better, fit, best_fit);
    best = {hn::IfThenElse(better, xx / xq[c] * unit, best.scale),
            hn::IfThenElse(better, grids[c].zero, best.zero),
            hn::IfThenElse(better, grids[c].low, best.low),
            hn::IfThenElse(better, grids[c].high, best.high)};
  }
  best.scale = storable(scheme, best.scale);
  return best;
}

// Replaces each weight by a word whose lowest byte is its code.
template <bool kFp8>
HWY_INLINE void encode(const Grid& grid, float* group, size_t cols) {
  const VU zero = bits_of(grid.zero + splat(kRounder));
#pragma GCC unroll 4
  for (size_t k = 0; k < cols; ++k) {
    const VF steps = load(group + k * kLanes) / grid.scale;
    const VU code =
        kFp8 ? to_fp8(steps) : bits_of(clamp(steps, grid.low, grid.high) + splat(kRounder)) + zero;
    store(float_of(code), group + k * kLanes);
  }
}

HWY_INLINE bool all_finite(VF value) { return hn::AllTrue(DF(), hn::IsFinite(value)); }

// The range of a group over all the rows of its block, the same in every lane.
Range block_range(const Rows& weights, size_t first_row, size_t rows, size_t col, size_t cols,
                  float* panel) {
  VU largest = mask(0);
  for (size_t row = first_row; row < std::min(first_row + rows, weights.rows); row += kLanes) {
    load_panel(weights, row, col, cols, panel);
    const Range range = range_of(panel, cols);
    largest = hn::Max(largest, hn::Max(bits_of(hn::Abs(range.low)), bits_of(range.high)));
  }
  return {splat(0), float_of(hn::MaxOfLanes(DU(), largest))};
}

template <bool kFp8>
RoundResult round_panels(const Rows& weights, const ScaleSearch& search, Tile& tile) {
  const Scheme scheme = tile.scheme;
  const size_t group_cols = scheme.group_cols(tile.cols);
  const size_t groups_at_once = scheme.block_rows > 1 ? 1 : ceil_div(128, group_cols);

  thread_local Buffer<float> panel_buffer;
  thread_local std::vector<float> importance;
  float* panel = panel_buffer.resize((groups_at_once * group_cols + kPanelSlack) * kLanes);
  if (search.stretches) {
    importance.assign(search.importance.begin(), search.importance.end());
    importance.resize(tile.groups * group_cols, 1);
  }
  std::vector<float> block_largest(scheme.block_rows > 1 ? tile.groups : 0);

  for (size_t row = 0; row < tile.rows; row += kLanes) {
    for (size_t first = 0; first < tile.groups; first += groups_at_once) {
      const size_t count = std::min(groups_at_once, tile.groups - first);
      if (scheme.block_rows > 1 && row % scheme.block_rows == 0) {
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
        Grid grid = grid_for(scheme, range, 1);
        if (search.stretches && scheme.block_rows == 1 && all_finite(grid.scale)) {
          grid = search_grid<kFp8>(scheme, range, group, group_cols, *search.stretches,
                                   &importance[g * group_cols]);
        }
        if (!all_finite(grid.scale)) return RoundResult::ScaleOutOfRange;
        encode<kFp8>(grid, group, group_cols);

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

RoundResult round_tile(const Rows& weights, const ScaleSearch& search, Tile& tile) {
  return tile.scheme.number == Number::Fp8 ? round_panels<true>(weights, search, tile)
                                           : round_panels<false>(weights, search, tile);
}

}  // namespace bitpress::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitpress {

HWY_EXPORT(round_tile);

// Narrow ranges, chosen by the loss of real models: wider ones fit the weights better and the
// model worse. FP8 never clips; its candidates only move the weights within an octave.
Stretches search_stretches(const Scheme& scheme) {
  constexpr std::pair<float, float> kByBits[] = {{0.9F, 1.2F},   {0.92F, 1.1F},    {0.94F, 1.06F},
                                                 {0.96F, 1.03F}, {0.975F, 1.015F}, {0.985F, 1.005F},
                                                 {0.99F, 1.0F}};
  const auto [low, high] =
      scheme.number == Number::Fp8 ? std::pair{0.56F, 1.0F} : kByBits[scheme.bits - 2];
  Stretches stretches{};
  for (size_t i = 0; i < kCandidates; ++i)
    stretches[i] = low + (high - low) * i / (kCandidates - 1);
  return stretches;
}

RoundResult round_rows(const Rows& weights, const Scheme& scheme, const ScaleSearch& search,
                       Tile& tile) {
  tile.reset(scheme, weights.rows, weights.cols);
  return HWY_DYNAMIC_DISPATCH(round_tile)(weights, search, tile);
}

}  // namespace bitpress
#endif
