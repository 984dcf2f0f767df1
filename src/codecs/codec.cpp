#include "codecs/codec.h"

#include "base/error.h"
#include "base/strings.h"

namespace bitpress {
namespace {

constexpr const Codec* kCodecs[] = {
    &kIntegerCodec, &kFp8Codec, &kMxfp4Codec, &kAffineCodec, &kMxfp8Codec, &kNvfp4Codec,
};

}  // namespace

std::string scheme_name(const Scheme& scheme) { return scheme.codec->name(scheme); }

NamedScheme parse_scheme(std::string_view name) {
  const std::string text = lower(trim(name));
  for (const Codec* codec : kCodecs) {
    if (const std::optional<NamedScheme> named = codec->parse(text)) return *named;
  }
  fail_usage(
      "\"{}\" is not a scheme; use one like W4A16, W3G128, W4A16_ASYM, W8A8, FP8_DYNAMIC, "
      "FP8_STATIC, NVFP4, NVFP4A16, MXFP4 or MXFP8, or for a GGUF file from `quantize` Q4_K_M",
      name);
}

RoundResult round_rows(const Rows& weights, const Scheme& scheme, const FitOptions& options,
                       Tile& tile) {
  tile.reset(scheme, weights.rows, weights.cols);
  return scheme.codec->fit(weights, options, tile);
}

}  // namespace bitpress
