#pragma once

#include "formats/format.h"

namespace bitpress {

// For the tensor KEY, a matrix of N rows and K columns:
//
//   KEY_packed  U8 [N, K/2]    two codes in each byte, the even column's in the low four bits
//   KEY_scale   U8 [N, K/32]   each scale's exponent, plus 127
const Layout* mxfp4_layout();

Layer mxfp4_layer(const Stored& stored, const Stored::Module& module);

}  // namespace bitpress
