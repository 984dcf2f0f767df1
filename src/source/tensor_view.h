#pragma once

#include <string>
#include <vector>

#include "source/source.h"

namespace bitpress {

// A rectangle of a weight's stored matrix, from this corner on, read as it lies or transposed.
struct View {
  const Weight* weight = nullptr;
  size_t first_row = 0;
  size_t first_col = 0;
  bool transposed = false;
};

// A plain layer, and where its numbers come from.
struct Matrix {
  Layer layer;
  View view;
};

// The weight as its own tensor, a row for each run of the last axis.
Matrix as_tensor(const Weight& weight);

// The weight as runtimes' modules, each [outputs, inputs]: fused experts come apart, and a Conv1D
// is transposed. Empty for fused experts whose arrangement is not known.
std::vector<Matrix> as_modules(const Weight& weight, const Source& source);

}  // namespace bitpress
