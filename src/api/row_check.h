#pragma once

#include <optional>
#include <vector>

#include "source/tensor_view.h"

namespace bitpress {

// How far a checkpoint's weights may lie from its source's, beyond what their own scheme costs.
struct Tolerance {
  // Its method may have used data. Such a method moves weights to make up for the errors of other
  // weights and of earlier layers.
  bool calibrated = true;
  bool names_method = false;
  double coarsest_error = 0;  // relative, of the layer that lost most
  bool dequantized = false;   // it is plain, so its matrices may have been through any scheme
};

Tolerance tolerance_of(const Source& model);

// Holds each row of one matrix against the source's. A copy must be equal but for a narrower dtype,
// and a compressed row within what its scheme allows.
class RowCheck {
 public:
  RowCheck(const Matrix& matrix, const Weight& source, const Tolerance& tolerance);

  // Takes the rows in order. `tile` holds their scales, if they have any along the rows.
  void add(const float* values, const float* source, const Tile* tile, size_t tile_row);
  // An Error that names the first damaged row. Without `calibrated`, no method moved weights.
  void finish(bool calibrated) const;
  // Whether most rows show that their weights took the nearest codes, as they do without data.
  bool looks_data_free() const { return nearest_rows_ >= rows_.size() / 2; }

  double squared_error = 0;
  double squared_source = 0;
  double max_abs_error = 0;

 private:
  // Sums of squares, but for `along`.
  struct Row {
    double source = 0;
    double error = 0;  // without the pruned weights
    double noise = 0;  // what plain rounding would cost
    double along = 0;  // the product with the source's row
  };

  void check_copy(const float* values, const float* source) const;
  double rounding_noise(const float* source, const Tile& tile, size_t tile_row);
  static double block_noise(const float* source, const Tile& tile);
  double pruned_squares(const float* values, const float* source) const;
  [[noreturn]] void refuse(size_t row, const std::string& fault) const;

  const Layer& layer_;
  const Weight& weight_;
  Tolerance tolerance_;
  bool is_copy_;
  double precision_ = 0;    // relative, of the dtype, if the source's numbers were rounded to it
  double floor_ = 0x1p-14;  // the size below which that no longer shrinks with a number
  bool knows_noise_;
  std::vector<Row> rows_;
  size_t nearest_rows_ = 0;
  size_t wiped_rows_ = 0;
  std::vector<float> largest_;  // in each group of a row
};

}  // namespace bitpress
