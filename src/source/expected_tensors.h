#pragma once

#include <string>
#include <vector>

#include "source/source.h"

// A source's tensors, held against its config.

namespace bitpress {

// Refuses a tensor whose shape the config contradicts, as when a sharded save was never gathered.
void check_shapes(const Source& source);

// The tensors that the config calls for and the source lacks; of a whole block, only the first.
std::vector<std::string> missing_tensors(const Source& source);

// "config.json calls for a, b and 3 more, which the checkpoint lacks"
std::string describe_missing(const std::vector<std::string>& missing);

}  // namespace bitpress
