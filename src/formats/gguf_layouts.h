#pragma once

#include "base/ggml_types.h"
#include "formats/layout.h"

namespace bitpress {

// GGUF's MXFP4 has the numbers of kMxfp4Codec, under the tensor's own name. Each 32 weights take 17
// bytes: the scale's exponent plus 127, and then
//
//   bits 4-7   code 16  17  ...  31
//   bits 0-3   code 0   1   ...  15
const Layout* gguf_mxfp4_layout();

// Gives a layer the scheme and layout of one of GGUF's quantized types. False if there are none.
bool store_as(const GgmlType& type, Layer& layer);

}  // namespace bitpress
