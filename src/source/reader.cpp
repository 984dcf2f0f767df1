#include "source/reader.h"

#include <algorithm>

#include "base/error.h"
#include "base/run.h"
#include "codecs/cast.h"
#include "codecs/sparsity.h"

namespace bitpress {
namespace {

// Rows that lie across the stored order, or on a server, are read many at a time.
constexpr size_t kWindowBytes = 16 << 20;

size_t rows_in_window(size_t row_bytes) {
  return round_up(std::max<size_t>(1, kWindowBytes / row_bytes), kRowAlignment);
}

void load_sparse(const Weight& weight, const Strip& stored, Strip& dense) {
  const size_t last_field = stored.fields().size() - 1;
  for (size_t row = stored.first_row(); row < stored.end_row(); ++row) {
    if (!expand_row(*weight.sparsity, stored.fields()[0].dtype, weight.cols, stored.at(0, row),
                    stored.at(last_field, row), dense.at(0, row))) {
      fail_tensor(weight.path(), weight.name,
                  "is not validly {} in row {}; make the checkpoint again from its source",
                  sparsity_name(*weight.sparsity), row);
    }
  }
  dense.copy_scales(stored, dense.fields().size());
}

}  // namespace

void WeightReader::open(const Weight& weight, size_t end_row) {
  weight_ = &weight;
  fields_ = fields_of(weight);
  if (weight.is_rearranged()) dense_fields_ = dense_fields_of(weight);
  offsets_.clear();
  for (const StoredTensor* tensor : weight.stored)
    offsets_.push_back({tensor->file, tensor->offset});
  end_row_ = end_row;
  least_rows_ = fields_[0].segments == 1 && !offsets_[0].file->is_remote()
                    ? 0
                    : rows_in_window(ceil_div(fields_[0].bytes(), weight.rows));
  loaded_begin_ = loaded_end_ = 0;
}

const Strip& WeightReader::strip(size_t row, size_t count) {
  const Strip& result = weight_->is_rearranged() ? dense_ : strip_;
  if (row >= loaded_begin_ && row + count <= loaded_end_) return result;
  loaded_begin_ = row;
  loaded_end_ = std::max(row + count, std::min(row + least_rows_, end_row_));
  strip_.reset(fields_, row, loaded_end_ - row);
  strip_.read(offsets_);
  if (weight_->is_rearranged()) {
    dense_.reset(dense_fields_, row, loaded_end_ - row);
    load_sparse(*weight_, strip_, dense_);
  }
  return result;
}

Tile& WeightReader::codes(size_t row, size_t count) {
  tile_.reset(*weight_->scheme, count, weight_->cols);
  weight_->layout->unpack(*weight_, strip(row, count), row, tile_);
  return tile_;
}

Rows WeightReader::numbers(size_t row, size_t count) {
  const size_t cols = weight_->cols;
  if (!weight_->scheme) {
    return {strip(row, count).at(0, row), weight_->dtype, count, cols,
            cols * dtype_bytes(weight_->dtype)};
  }
  const Tile& tile = codes(row, count);
  decoded_.resize(count * cols);
  for (size_t r = 0; r < count; ++r) decode_row(tile, r, &decoded_[r * cols]);
  return {decoded_.data(), DType::F32, count, cols, cols * sizeof(float)};
}

void ViewReader::open(const TensorView& view, size_t end_row) {
  view_ = view;
  cols_ = view.cols();
  end_row_ = end_row;
  loaded_begin_ = loaded_end_ = 0;
  reader_.open(*view.weight, view.stored_rows.first + (view.transposed ? cols_ : end_row));
}

Tile& ViewReader::codes(size_t row, size_t count) {
  return reader_.codes(view_.stored_rows.first + row, count);
}

void ViewReader::load_transposed(size_t row, size_t count) {
  if (row >= loaded_begin_ && row + count <= loaded_end_) return;
  loaded_begin_ = row;
  loaded_end_ =
      std::max(row + count, std::min(row + rows_in_window(cols_ * sizeof(float)), end_row_));
  const size_t rows = loaded_end_ - row;
  transposed_.resize(rows * cols_);
  widened_.resize(kTileRows * rows);
  for (size_t k = 0; k < cols_; k += kTileRows) {
    const Rows stored =
        reader_.numbers(view_.stored_rows.first + k, std::min(kTileRows, cols_ - k));
    for (size_t r = 0; r < stored.rows; ++r) {
      widen(stored.row(r) + (view_.stored_cols.first + row) * dtype_bytes(stored.dtype),
            stored.dtype, &widened_[r * rows], rows);
    }
    transpose_words(widened_.data(), rows * sizeof(float), &transposed_[k], cols_ * sizeof(float),
                    stored.rows, rows);
  }
}

Rows ViewReader::numbers(size_t row, size_t count) {
  if (!view_.transposed) return reader_.numbers(view_.stored_rows.first + row, count);
  load_transposed(row, count);
  return {&transposed_[(row - loaded_begin_) * cols_], DType::F32, count, cols_,
          cols_ * sizeof(float)};
}

const float* ViewReader::floats(size_t row, size_t count) {
  const Rows rows = numbers(row, count);
  if (rows.dtype == DType::F32) return static_cast<const float*>(rows.data);
  widen(rows.data, rows.dtype, widened_.resize(count * cols_), count * cols_);
  return widened_.data();
}

size_t streaming_threads(const RunOptions& run) {
  constexpr uint64_t kThreadMemory = 64 << 20;
  const uint64_t budget = memory_budget(run);
  if (budget < kThreadMemory)
    warn(run, "one thread may need 64 MiB, which is more than --memory allows");
  return std::clamp<size_t>(budget / kThreadMemory, 1, thread_count(run));
}

std::vector<float> read_floats(const Matrix& matrix) {
  const Layer& layer = matrix.layer;
  std::vector<float> values(layer.rows * layer.cols);
  ViewReader reader;
  reader.open(matrix.view, layer.rows);
  for (size_t row = 0; row < layer.rows; row += kTileRows) {
    const size_t count = std::min(kTileRows, layer.rows - row);
    std::copy_n(reader.floats(row, count), count * layer.cols, &values[row * layer.cols]);
  }
  return values;
}

}  // namespace bitpress
