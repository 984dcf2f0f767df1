#pragma once

#include "families/gguf_architecture.h"

namespace bitpress {

// A config's `rope_parameters` for a GGUF file's keys and tables. Faults are kept in `keys`.
Json rope_parameters_of(Config& keys, const GgufModel& model, size_t head_size);

// The number with the fewest digits that is the same as an F32: 1e-05 for 9.99999974e-06.
double shortest(double value);

}  // namespace bitpress
