#pragma once

#include "plan/choose.h"

// Of the formats that store modules, compressed-tensors packs the token embedding if it is asked
// to.

namespace bitpress {

bool is_packable_embedding(const Choice& choice, const Format& format, const Source& source);

// Refuses such an embedding if it has a scheme and vLLM would not load it.
void check_packed_embedding(const Request& request, const std::vector<Choice>& choices,
                            const Source& source);

}  // namespace bitpress
