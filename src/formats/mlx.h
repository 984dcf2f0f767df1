#pragma once

#include "formats/format.h"
#include "formats/runtimes.h"

namespace bitpress {

// For the module M, a matrix of N rows and K columns in G groups, at b bits. Stacked experts have
// their number as a first side.
//
//   M.weight   U32 [N, K*b/32]   unsigned codes in one stream along each row, lowest bit first
//   M.scales   [N, G]            floats for the affine mode, else U8: E8M0, or for NVFP4 E4M3
//   M.biases   [N, G]            like the scales; only for the affine mode
const Layout* mlx_layout();

// Whether a checkpoint's config, as a Source gives it, is that of an MLX folder.
bool is_mlx_config(const Json& config);

Loadability where_mlx_loads(const Json& config, const Family& family);

}  // namespace bitpress
