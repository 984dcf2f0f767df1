#pragma once

#include <string>

#include "codecs/scheme.h"
#include "families/family.h"

// A token embedding in compressed-tensors, which vLLM looks rows up in as it is.

namespace bitpress {

// Whether the family has no other embedding, vLLM hands this one the manifest, and transformers
// has loaded it in a test.
bool takes_packed_embedding(const Family& family);

// vLLM's kernel has no zero points, and no codes that cross a word.
inline bool suits_an_embedding(const Scheme& scheme) {
  return has_free_scales(scheme) && scheme.symmetric && 32 % scheme.bits == 0;
}

std::string types_with_packed_embeddings();  // for a message

}  // namespace bitpress
