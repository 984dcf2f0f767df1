#pragma once

#include "formats/format.h"

namespace bitpress {

// FP4 codes, two in each byte with the even column's low. For the tensor KEY, of N rows and K
// columns:
//
//                   MXFP4                 NVFP4                      ModelOpt's NVFP4
//   U8 [N, K/2]     KEY_packed            KEY_packed                 KEY
//   KEY_scale       U8 [N, K/32], E8M0    F8_E4M3 [N, K/16]          the same
//   F32 [1]                               KEY_global_scale divides   KEY_scale_2 multiplies
const Layout* mxfp4_layout();
const Layout* nvfp4_layout();
const Layout* modelopt_nvfp4_layout();

// The layer whose codes are the module's tensor.
Layer fp4_layer(const Stored& stored, const Stored::Module& module, const Layout* layout);

}  // namespace bitpress
