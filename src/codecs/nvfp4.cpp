// NVFP4: groups of 16 E2M1 numbers under an FP8 scale, which is divided by a global one.

#include "codecs/codec.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/nvfp4.cpp"
#include <hwy/foreach_target.h>

#include "codecs/small_floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitpress::HWY_NAMESPACE {

constexpr size_t kGroup = 16;

// The FP8 numbers that a search tries, counted from the one that just holds the group. Eight make
// an octave, and at about 5 the largest weight becomes a 4.
struct Tries {
  int first, last;
};
constexpr Tries kQuickTries{-2, 6};
constexpr Tries kThoroughTries{-4, 7};

// Marlin takes a subnormal scale for zero.
HWY_INLINE VF usable(VF scale) { return clamp(scale, splat(0x1p-6F), splat(kFp8Levels.high)); }

HWY_INLINE VF first_scale(VF largest) {
  return round_to(kFp8Levels.spacing, usable(largest * splat(1.0F / 6)));
}

HWY_INLINE VF stepped(VF scale, int steps) {
  return usable(float_of(bits_of(scale) + mask(static_cast<uint32_t>(steps) << 20)));
}

// E2m1Codes::round() for what is not negative, which also clips.
HWY_INLINE VF round_magnitude(VF value) {
  const VF held = at_most(value, splat(6));
  const VF rounder = float_of(bits_of(power_below(at_least(held, splat(1)))) + mask(22 << 23));
  return (held + rounder) - rounder;
}

struct Nvfp4Rule : E2m1Codes {
  float global;
  DType dtype;

  // With compressed-tensors' arithmetic, in the model's own precision.
  HWY_INLINE Grid grid(const Range& range, float /*stretch*/) const {
    const VF wanted = held_in(dtype, largest_of(range) / splat(6)) * splat(global);
    const VF scale = round_to(kFp8Levels.spacing, at_most(wanted, splat(kFp8Levels.high)));
    return {select(scale == splat(0), splat(0.125F), scale) / splat(global), splat(0)};
  }

  HWY_INLINE Grid search(const Group& group, Effort effort) const {
    const Prominence prominence(group, splat(global));
    VF sizes[kGroup];
    VF costs[kGroup];
    for (size_t k = 0; k < kGroup; ++k) {
      sizes[k] = magnitude(group[k]) * splat(global);
      costs[k] = prominence(sizes[k]) * splat(group.importance[k]);
    }
    const Tries tries = effort == Effort::Search ? kQuickTries : kThoroughTries;
    const VF first = first_scale(largest_of(group.range) * splat(global));
    VF best = first;
    VF least = splat(INFINITY);
    for (int steps = tries.first; steps <= tries.last; ++steps) {
      const VF scale = stepped(first, steps);
      const VF per_scale = splat(1) / scale;
      VF losses[2] = {splat(0), splat(0)};
#pragma GCC unroll 16
      for (size_t k = 0; k < kGroup; ++k) {
        // The product is exact, so fused and plain multiply-add agree.
        const VF error = hn::NegMulAdd(round_magnitude(sizes[k] * per_scale), scale, sizes[k]);
        losses[k % 2] += error * error * costs[k];
      }
      const VF loss = losses[0] + losses[1];
      best = select(loss < least, scale, best);
      least = at_most(least, loss);
    }
    return {best / splat(global), splat(0)};
  }
};

// For a search it is a power of two, so that every weight is a BF16 number, and leaves the largest
// weight room to become a 4.
float global_scale_for(float largest, DType dtype, Effort effort) {
  const VF plain = held_in(dtype, held_in(dtype, splat(1 / largest)) * splat(6 * kFp8Levels.high));
  const float scale = hn::GetLane(
      effort == Effort::Plain ? plain : power_below(splat(4 * kFp8Levels.high / largest)));
  return std::isnormal(scale) ? scale : 1;
}

RoundResult fit_nvfp4(const Rows& weights, const FitOptions& options, Tile& tile) {
  tile.global_scale = global_scale_for(options.largest, weights.dtype, options.effort);
  return fit_groups(Nvfp4Rule{{}, tile.global_scale, weights.dtype}, weights, options, tile);
}

// Rounds a run of columns under their Hessian, with a lane for each row. Each scale is judged by
// the loss that is left once every weight of the group has made up for those before it, as in GPTQ.
class RunSearch {
 public:
  explicit RunSearch(const ColumnRun& run) {
    for (size_t j = 0; j < kCols; ++j) {
      const float* row = run.factor + j * kCols;
      const float pivot = row[j] / run.factor[0];
      costs_[j] = pivot * pivot;
      for (size_t k = j + 1; k < kCols; ++k) links_[j][k] = row[k] / row[j];
    }
  }

  // The group from column `first` on, of `aims` that are times the global scale. Groups go from the
  // last to the first, and each moves the aims before it. Gives the scale.
  VF settle(size_t first, VF* aims, VF* levels) const {
    VF largest = splat(0);
    for (size_t k = first; k < first + kGroup; ++k) largest = at_least(largest, magnitude(aims[k]));
    const VF start = first_scale(largest);
    VF errors[kCols];
    VF best = start;
    VF least = splat(INFINITY);
    for (int steps = kThoroughTries.first; steps <= kThoroughTries.last; ++steps) {
      const VF loss = round_in_turn(first, stepped(start, steps), aims, levels, errors);
      best = select(loss < least, stepped(start, steps), best);
      least = at_most(least, loss);
    }
    round_in_turn(first, best, aims, levels, errors);
    for (size_t j = first; j-- > 0;) {
      const VF move = feedback(j, first + kGroup, errors);
      aims[j] += move;
      errors[j] = hn::Neg(move);
    }
    return best;
  }

 private:
  static constexpr size_t kCols = ColumnRun::kCols;

  HWY_INLINE VF feedback(size_t col, size_t end, const VF* errors) const {
    VF sum = splat(0);
    for (size_t k = end - 1; k > col; --k) sum += splat(links_[col][k]) * errors[k];
    return sum;
  }

  HWY_INLINE VF round_in_turn(size_t first, VF scale, const VF* aims, VF* levels,
                              VF* errors) const {
    const VF per_scale = splat(1) / scale;
    VF loss = splat(0);
    for (size_t j = first + kGroup; j-- > first;) {
      const VF aim = aims[j] + feedback(j, first + kGroup, errors);
      levels[j] = hn::CopySign(round_magnitude(magnitude(aim) * per_scale), aim);
      errors[j] = aims[j] - levels[j] * scale;
      const VF miss = aim - levels[j] * scale;
      loss += miss * miss * splat(costs_[j]);
    }
    return loss;
  }

  float links_[kCols][kCols] = {};
  float costs_[kCols] = {};
};

void settle_nvfp4(const ColumnRun& run, Tile& tile) {
  constexpr size_t kCols = ColumnRun::kCols;
  const RunSearch search(run);
  const VF global = splat(tile.global_scale);
  float codes[(kCols + kPanelSlack) * kLanes] = {};
  for (size_t done = 0; done < run.rows; done += kLanes) {
    const size_t count = std::min(kLanes, run.rows - done);
    const size_t row = run.first_row + done;
    float lanes[kLanes] = {};
    VF aims[kCols];
    VF levels[kCols];
    for (size_t k = 0; k < kCols; ++k) {
      std::copy_n(run.values + k * run.stride + done, count, lanes);
      aims[k] = load(lanes) * global;
    }
    for (const size_t first : {kGroup, size_t{0}}) {
      const VF scale = search.settle(first, aims, levels) / global;
      store(scale, lanes);
      for (size_t i = 0; i < count; ++i)
        tile.scales[(row + i) * tile.groups + (run.first_col + first) / kGroup] = lanes[i];
      for (size_t k = first; k < first + kGroup; ++k) {
        store(levels[k] * scale, lanes);
        std::copy_n(lanes, count, run.values + k * run.stride + done);
        store(float_of(E2m1Codes::encode(levels[k], splat(0))), codes + k * kLanes);
      }
    }
    store_codes(codes, row, run.first_col, kCols, tile);
  }
}

}  // namespace bitpress::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitpress {
namespace {

HWY_EXPORT(fit_nvfp4);
HWY_EXPORT(settle_nvfp4);

std::optional<NamedScheme> parse(std::string_view text) {
  if (text != "nvfp4" && text != "nvfp4a16") return std::nullopt;
  return NamedScheme{{.codec = &kNvfp4Codec,
                      .bits = 4,
                      .group_size = 16,
                      .activations = text == "nvfp4" ? Activations::Static : Activations::Float,
                      .scale_dtype = DType::F8E4M3},
                     true};
}

std::string name_of(const Scheme& scheme) {
  return scheme.activations == Activations::Float ? "NVFP4A16" : "NVFP4";
}

}  // namespace

const Codec kNvfp4Codec{
    .parse = parse,
    .name = name_of,
    .levels = [](const Scheme& /*scheme*/) { return kE2M1Levels; },
    .fit = [](const Rows& weights, const FitOptions& options,
              Tile& tile) { return HWY_DYNAMIC_DISPATCH(fit_nvfp4)(weights, options, tile); },
    .encode = encode_e2m1,
    .decode = decode_e2m1,
    .settle =
        [](const ColumnRun& run, Tile& tile) {
          HWY_DYNAMIC_DISPATCH(settle_nvfp4)
          (run, tile);
        },
    .has_global_scale = true};

}  // namespace bitpress
#endif
