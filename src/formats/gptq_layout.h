#pragma once

#include "formats/format.h"

namespace bitpress {

// What the qzeros of a checkpoint hold.
enum class Zeros {
  True,
  MinusOne,  // z - 1, each field wrapping by itself
  Borrowed,  // z - 1, where a field of -1 has borrowed from its neighbours in the word
};

// For a matrix of N rows and K columns in G groups, at b bits:
//
//   qweight  I32 [K*b/32, N]   each row's codes run down one column
//   qzeros   I32 [G, N*b/32]   packed along N
//   scales   F16 [G, N]
//   g_idx    I32 [K]           each column's group; optional
const Layout* gptq_layout(Zeros zeros, bool with_group_index);

// AWQ's packing: as above with true zeros, but qweight is I32 [K, N/8], and the nibbles of its
// words and of qzeros' hold rows 0 2 4 6 1 3 5 7.
const Layout* awq_layout();

// The layers stored in either way, each with the scheme that the recipe gives it.
std::vector<Layer> find_gptq_layers(const Stored& stored, const Recipe& recipe, Zeros zeros,
                                    bool awq);

// The scheme's fault, or the shape's, for formats with this layout; empty if there is none.
std::string gptq_scheme_fault(const Scheme& scheme);
std::string gptq_shape_fault(const Layer& layer);

}  // namespace bitpress
