#pragma once

#include "codecs/scheme.h"

namespace bitpress {

// kMxfp4Codec's numbers and searches. Only its plain rounding differs: MLX's never clips a weight.
extern const Codec kMlxMxfp4Codec;

}  // namespace bitpress
