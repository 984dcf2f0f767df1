#pragma once

#include <cstddef>

#include "codecs/sparsity.h"

namespace bitpress {

// Restores a pruned row of `cols` values from its stored form. `index` is the row's positions
// (Compressed) or lanes (SlidPairs), and otherwise unused. False if the row breaks the form's
// rules, so that a sparse kernel would not compute the product of any one dense row.
[[nodiscard]] bool expand_row(const Sparsity& sparsity, DType dtype, size_t cols,
                              const void* values, const void* index, void* row);

}  // namespace bitpress
