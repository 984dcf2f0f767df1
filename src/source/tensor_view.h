#pragma once

#include <string>
#include <vector>

#include "source/source.h"

namespace bitpress {

// A matrix that is made on demand from a weight, however that is stored. Each operation gives
// another view; a ViewReader gives its rows.
struct TensorView {
  struct Axis {
    size_t first = 0;
    size_t count = 0;
    size_t step = 1;
  };

  static TensorView of(const Weight& weight) {
    return {&weight, {0, weight.rows}, {0, weight.cols}};
  }

  size_t rows() const { return (transposed ? stored_cols : stored_rows).count; }
  size_t cols() const { return (transposed ? stored_rows : stored_cols).count; }

  TensorView transpose() const { return {weight, stored_rows, stored_cols, !transposed}; }
  TensorView slice_rows(size_t first, size_t count, size_t step = 1) const;
  TensorView slice_cols(size_t first, size_t count, size_t step = 1) const {
    return transpose().slice_rows(first, count, step).transpose();
  }

  // Whether its rows are the weight's own, one after another, so that their codes can be read.
  bool is_stored_rows() const {
    return !transposed && stored_rows.step == 1 && cols() == weight->cols;
  }

  const Weight* weight = nullptr;
  Axis stored_rows, stored_cols;  // those of the weight's matrix that it takes
  bool transposed = false;
};

// A matrix made of views of one shape. Runs of `side_by_side` parts share their rows, and the runs
// lie one under another.
struct Stack {
  std::vector<TensorView> parts;
  size_t side_by_side = 1;
  bool interleaved = false;      // the parts of a run take the columns in turn
  std::vector<float> constants;  // without parts: one row that no weight has
};

// A weight that a file keeps in several tensors: its rows are those of the views, one after
// another.
struct Assembly {
  std::deque<Weight> pieces;
  std::vector<TensorView> views;
};

// A plain layer, and where its numbers come from.
struct Matrix {
  Layer layer;
  TensorView view;
};

// The weight as its own tensor, a row for each run of the last axis.
Matrix as_tensor(const Weight& weight);

// Whether it holds the biases of fused experts: [experts, outputs].
bool is_fused_bias(const Weight& weight);

// The weight as runtimes' modules, each [outputs, inputs]: fused experts come apart, and a Conv1D
// is transposed. Their fused biases come apart too. Empty for fused experts whose arrangement is
// not known.
std::vector<Matrix> as_modules(const Weight& weight, const Source& source);

}  // namespace bitpress
