#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/dtype.h"

namespace bitpress {

struct Codec;
extern const Codec kIntegerCodec;
extern const Codec kFp8Codec;
extern const Codec kMxfp4Codec;
extern const Codec kMxfp8Codec;
extern const Codec kNvfp4Codec;
extern const Codec kAffineCodec;  // MLX's integers, with any float as a group's bias
extern const Codec kBlockCodec;   // GGUF's types

struct BlockType;

// How a runtime rounds a layer's input: to the weights' kind of number, and integers to 8 bits.
enum class Activations : uint8_t { Float, PerToken, PerGroup, Static };

constexpr int kPerRow = -1;
constexpr int kAllRows = 1 << 30;

// How one matrix is rounded. A group shares a scale and a zero point: there is one for
// each `group_size` columns of each `block_rows` rows.
struct Scheme {
  const Codec* codec = &kIntegerCodec;
  int bits = 4;
  int group_size = 128;  // or kPerRow
  int block_rows = 1;    // with kPerRow, 1 or kAllRows
  bool symmetric = true;
  Activations activations = Activations::Float;
  DType scale_dtype = DType::F16;     // scales are rounded to this before the codes are chosen
  const BlockType* blocks = nullptr;  // for kBlockCodec

  size_t group_cols(size_t cols) const { return group_size == kPerRow ? cols : group_size; }
  size_t groups(size_t cols) const { return ceil_div(cols, group_cols(cols)); }
  bool operator==(const Scheme&) const = default;
};

// Equal but for the type of the scales, which manifests do not state.
inline bool same_rounding(Scheme a, const Scheme& b) {
  a.scale_dtype = b.scale_dtype;
  return a == b;
}

inline bool is_fp8(const Scheme& scheme) { return scheme.codec == &kFp8Codec; }

// Integer weights that a runtime multiplies by float activations.
inline bool is_weight_only_integer(const Scheme& scheme) {
  return scheme.codec == &kIntegerCodec && scheme.activations == Activations::Float;
}

// Whether each group of integers has a scale of its own, of either sign, which a method may tune.
inline bool has_free_scales(const Scheme& scheme) {
  return is_weight_only_integer(scheme) && scheme.block_rows == 1;
}

// "W4G128", "W4G64-asym", "W8A8", "FP8_BLOCK", ...
std::string scheme_name(const Scheme& scheme);

struct NamedScheme {
  Scheme scheme;
  bool names_group_size = false;
};

// Reads what scheme_name() writes, and W4A16 or W2A16G64, in any case. Else a usage error.
NamedScheme parse_scheme(std::string_view name);

}  // namespace bitpress
