// MXFP4: groups of 32 E2M1 numbers under a power of two. A code is the number's four bits: its
// sign, and the index of its magnitude among 0, 0.5, 1, 1.5, 2, 3, 4 and 6.

#include "codecs/codec.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/mxfp4.cpp"
#include <hwy/foreach_target.h>

#include "codecs/fit-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitpress::HWY_NAMESPACE {

struct Mxfp4Rule {
  Levels levels;

  HWY_INLINE VF round(VF value) const { return round_to(levels.spacing, value); }

  // A negative weight keeps its sign even if it rounds to zero, as in compressed-tensors.
  HWY_INLINE VU encode(VF value, VF /*zero*/) const {
    const VU sign = bits_of(select(value < splat(0), float_of(mask(8)), splat(0)));
    return to_small_float<1, 1>(at_most(magnitude(value), splat(levels.high))) | sign;
  }

  // The largest weight comes to lie from 3.5 to 7, so that it is clipped by at most a seventh.
  HWY_INLINE Grid grid(const Range& range, float stretch) const {
    const VF largest = largest_of(range) / splat(stretch);
    // A quarter added to the mantissa carries into the exponent from 1.75 on.
    const VF power = power_below(float_of(bits_of(largest) + mask(1 << 21)));
    return {at_least(power * splat(0.25F), splat(0x1p-127F)), splat(0)};
  }

  // Tries the powers of two on either side.
  HWY_INLINE Grid search(const Group& group, Effort /*effort*/) const {
    return least_error_grid(*this, group, {0.5F, 2}, 2);
  }
};

RoundResult fit_mxfp4(const Rows& weights, const FitOptions& options, Tile& tile) {
  return fit_groups(Mxfp4Rule{tile.scheme.codec->levels(tile.scheme)}, weights, options, tile);
}

}  // namespace bitpress::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitpress {
namespace {

HWY_EXPORT(fit_mxfp4);

constexpr float kE2M1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};

std::optional<NamedScheme> parse(std::string_view text) {
  if (text != "mxfp4a16") return std::nullopt;
  return NamedScheme{
      .scheme = {.codec = &kMxfp4Codec, .bits = 4, .group_size = 32, .scale_dtype = DType::F8E8M0},
      .names_group_size = true};
}

void encode(const float* levels, int8_t* codes, size_t count) {
  for (size_t i = 0; i < count; ++i)
    codes[i] = static_cast<int8_t>(std::ranges::find(kE2M1, levels[i]) - kE2M1);
}

void decode(const int8_t* codes, float* levels, size_t count) {
  for (size_t i = 0; i < count; ++i) levels[i] = kE2M1[codes[i] & 15];
}

}  // namespace

const Codec kMxfp4Codec{
    .parse = parse,
    .name = [](const Scheme& /*scheme*/) { return std::string("MXFP4A16"); },
    .levels =
        [](const Scheme& /*scheme*/) {
          return Levels{-6, 6, {.relative = 0.5F, .least = 0.5F}};
        },
    .fit = [](const Rows& weights, const FitOptions& options,
              Tile& tile) { return HWY_DYNAMIC_DISPATCH(fit_mxfp4)(weights, options, tile); },
    .encode = encode,
    .decode = decode};

}  // namespace bitpress
#endif
