#pragma once

#include "codecs/sparse_row.h"
#include "plan/plan.h"

namespace bitpress {

// Between a strip of a sparse layer as it is stored, and one of the same layer in
// dense_fields_of().

// Prunes as the settings say, and rearranges. A row without the pattern is an Error.
void store_sparse(const Job& job, const Plan& plan, const Strip& dense, SparseRow& scratch,
                  Strip& stored);

[[noreturn]] void fail_not_finite(const Job& job);

// Prunes one loaded row of a layer.
void prune(const Plan& plan, const Layer& layer, size_t row, SparseRow& values);

}  // namespace bitpress
