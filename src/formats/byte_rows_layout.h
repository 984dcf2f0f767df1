#pragma once

#include <string>

#include "formats/layout.h"

namespace bitpress {

// A byte for each weight, under the tensor's own name and in its own shape:
//
//   KEY             I8 or F8_E4M3
//   KEY + suffix    float [ceil(N/block_rows), G], or one scale for the whole tensor
//   KEY_zero_point  I8, shaped like the scales; only if asymmetric, and only read
const Layout* byte_rows_layout(const std::string& scale_suffix);

}  // namespace bitpress
