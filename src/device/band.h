#pragma once

#include <algorithm>

#include "device/device.h"

namespace bitpress {

// Some consecutive queries of one head, and the keys that any of them sees.
class Band {
 public:
  Band(const Attention& attention, size_t sequence, size_t head, size_t first, size_t most_rows)
      : attention_(&attention),
        rows_(std::min(most_rows, attention.length - first)),
        head_(head),
        position_(attention.start + first),
        query_row_(sequence * attention.length + first),
        query_col_(head * attention.head_size),
        key_col_(head / (attention.q.cols / attention.k.cols) * attention.head_size) {
    diagonal_ = std::min(position_, attention.window - 1);
    const size_t rows_of_sequence = attention.k.rows / (attention.q.rows / attention.length);
    key_row_ = sequence * rows_of_sequence + position_ - diagonal_;
  }

  // Of its scores.
  size_t rows() const { return rows_; }
  size_t cols() const { return diagonal_ + rows_; }

  // The band's part of a matrix that is laid out like the queries, or like the keys.
  Floats queries(const Floats& all) const {
    return all.row_range(query_row_, rows_).col_range(query_col_, attention_->head_size);
  }
  Floats keys(const Floats& all) const {
    return all.row_range(key_row_, cols()).col_range(key_col_, attention_->head_size);
  }

  // For its scores, or those of several such bands: one for each key head in turn.
  kernels::Softmax softmax(const Floats& scores) const {
    const Attention& how = *attention_;
    const Floats sinks{how.sinks.data + (how.sinks ? head_ : 0), how.k.cols / how.head_size, 1,
                       how.q.cols / how.k.cols};
    return {scores, how.scale,   how.window, diagonal_,
            rows_,  how.chunked, position_,  how.sinks ? sinks : Floats()};
  }

  // The soft cap, on the products of queries and keys.
  kernels::Curve cap() const {
    return kernels::Curve::soft_cap(attention_->cap / attention_->scale);
  }

 private:
  const Attention* attention_;
  size_t rows_;
  size_t head_;
  size_t position_;
  size_t query_row_;
  size_t query_col_;
  size_t key_col_;
  size_t key_row_ = 0;
  size_t diagonal_ = 0;  // the first query's own key, among the band's
};

}  // namespace bitpress
