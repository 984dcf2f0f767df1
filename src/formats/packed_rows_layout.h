#pragma once

#include "formats/layout.h"

namespace bitpress {

// Integer codes packed along each row. For the tensor KEY, a matrix of N rows and K columns in
// G groups, at b bits:
//
//   KEY_packed      I32 [N, ceil(K*b/32)]
//   KEY_scale       float [N, G]
//   KEY_zero_point  I32 [ceil(N*b/32), G]   packed along N; only if asymmetric
struct PackedRows {
  bool padded = false;      // K is rounded up to whole groups
  bool with_shape = false;  // KEY_shape, I64 [2], holds N and K
  // These two are only read.
  bool with_group_index = false;  // KEY_g_idx, I32 [K]
  bool word_aligned = false;      // no code crosses a word, as in compressed-tensors up to 0.14
};

const Layout* packed_rows_layout(PackedRows options);

}  // namespace bitpress
