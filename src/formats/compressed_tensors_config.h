#pragma once

#include "formats/format.h"

namespace bitpress {

// The quantization_config of compressed-tensors, read and written.
Recipe read_compressed_tensors_config(const Json& manifest);
Json compressed_tensors_config(const Contents& contents);

// Whether the scheme's codes are packed into words, or stored a byte each.
inline bool is_packed(const Scheme& scheme) { return is_weight_only_integer(scheme); }

}  // namespace bitpress
