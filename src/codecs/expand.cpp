#include "codecs/sparsity.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "codecs/pack.h"

namespace bitpress {
namespace {

template <class T>
class Expander {
 public:
  Expander(const Sparsity& sparsity, DType dtype, size_t cols, void* row)
      : sparsity_(sparsity),
        magnitude_(dtype == DType::I8 ? -1 : std::numeric_limits<T>::max()),
        cols_(cols),
        row_(static_cast<T*>(row)) {
    std::fill_n(row_, cols, 0);
  }

  bool expand(const void* values, const void* index) {
    const auto* from = static_cast<const T*>(values);
    if (sparsity_.storage == Sparsity::Storage::Compressed) {
      from_compressed(from, index);
    } else {
      from_windows(from, static_cast<const uint8_t*>(index));
    }
    return valid_;
  }

 private:
  // Returns whether the value is a weight, not a zero.
  bool put(size_t col, T value) {
    if ((value & magnitude_) == 0) return false;
    valid_ = valid_ && col < cols_ && row_[col] == 0;
    if (valid_) row_[col] = value;
    return true;
  }

  void from_windows(const T* values, const uint8_t* lanes) {
    const size_t windows = sparsity_.slid_cols(cols_) / 4;
    for (size_t window = 0; window < windows; ++window) {
      const size_t first = sparsity_.source_col(4 * window);
      if (sparsity_.storage == Sparsity::Storage::SlidPairs) {
        put(first + (lanes[window] & 3), values[2 * window]);
        put(first + (lanes[window] >> 2 & 3), values[2 * window + 1]);
        continue;
      }
      int held = 0;
      for (size_t lane = 0; lane < 4; ++lane) held += put(first + lane, values[4 * window + lane]);
      valid_ = valid_ && held <= 2;
    }
  }

  void from_compressed(const T* values, const void* positions) {
    const int bits = sparsity_.position_bits();
    const std::span<const uint32_t> kept = kept_table(sparsity_.run);
    std::vector<int8_t> codes(sparsity_.runs(cols_));
    unpack_codes(positions, codes.size(), bits, codes.data());
    for (size_t r = 0; r < codes.size() && valid_; ++r) {
      const size_t code = codes[r] + (1 << (bits - 1));
      valid_ = code < kept.size();
      for (size_t k = 0; k < sparsity_.run && valid_; ++k) {
        if ((kept[code] >> k & 1) != 0) put(r * sparsity_.run + k, *values++);
      }
    }
  }

  Sparsity sparsity_;
  T magnitude_;
  size_t cols_;
  T* row_;
  bool valid_ = true;
};

}  // namespace

bool expand_row(const Sparsity& sparsity, DType dtype, size_t cols, const void* values,
                const void* index, void* row) {
  const size_t size = dtype_bytes(dtype);
  if (size == 1) return Expander<int8_t>(sparsity, dtype, cols, row).expand(values, index);
  if (size == 2) return Expander<int16_t>(sparsity, dtype, cols, row).expand(values, index);
  return Expander<int32_t>(sparsity, dtype, cols, row).expand(values, index);
}

}  // namespace bitpress
