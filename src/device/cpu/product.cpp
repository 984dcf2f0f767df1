#include "device/cpu/cpu_device.h"

#include "base/buffer.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/product.cpp"
#include <hwy/foreach_target.h>

#include "device/cpu/product_thin-inl.h"
#include "device/cpu/product_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitpress::HWY_NAMESPACE {

constexpr size_t kMostWords = 320;            // of a panel, which stays in the first cache
constexpr size_t kBandRows = 22 * kTileRows;  // of the left factor, which stay in the second
constexpr size_t kPackedBytes = 8 << 20;      // of the right factor at once

using cpu::share_out;

HWY_INLINE Floats part_of(const Factor& factor, size_t row, size_t rows, size_t col, size_t cols) {
  return factor.transposed ? factor.matrix.row_range(col, cols).col_range(row, rows)
                           : factor.matrix.row_range(row, rows).col_range(col, cols);
}

// The same of a BF16 factor, widened into memory that lasts until the thread's next call.
HWY_INLINE Floats widened_part_of(const Factor& factor, size_t row, size_t rows, size_t col,
                                  size_t cols) {
  if (factor.transposed) {
    std::swap(row, col);
    std::swap(rows, cols);
  }
  thread_local Buffer<float> memory;
  const size_t stride = round_up(cols, kLanes) + kLanes;
  const Floats part{memory.resize(rows * stride), rows, cols, stride};
  for (size_t r = 0; r < rows; ++r) {
    for (size_t c = 0; c < cols; c += kLanes)
      store(load_weights<true>(factor.matrix[row + r], col + c), part[r] + c);
  }
  return part;
}

// The sum is cut into equal stretches. Each stretch of each panel of the right factor is packed
// once, followed by its columns' scales; a thread then packs a band of the left, and meets them
// all.
template <bool kPairs>
class PackedProduct {
 public:
  explicit PackedProduct(const Product& product)
      : p_(product),
        depth_(product.a.cols()),
        step_(round_up(ceil_div(depth_, ceil_div(depth_, kMostWords * kPerWord)), 16)),
        stretches_(ceil_div(depth_, step_)),
        panel_size_((step_ / kPerWord + 1) * kTileCols) {}

  void run(ThreadPool* threads) {
    const size_t panels = ceil_div(p_.out.cols, kTileCols);
    const size_t most = std::max(kPackedBytes / (stretches_ * panel_size_ * 4), 512 / kTileCols);
    const size_t at_once = ceil_div(panels, ceil_div(panels, most));
    thread_local Buffer<float> memory;
    right_ = memory.resize(at_once * stretches_ * panel_size_);

    const size_t workers = threads != nullptr ? threads->size() : 1;
    const size_t bands = ceil_div(p_.out.rows, kBandRows);
    const size_t band_rows = round_up(ceil_div(p_.out.rows, bands), kTileRows);
    for (first_panel_ = 0; first_panel_ < panels; first_panel_ += at_once) {
      panels_ = std::min(at_once, panels - first_panel_);
      share_out(threads, ceil_div(panels_, 4), [this](size_t task) {
        for (size_t i = 4 * task; i < std::min(4 * task + 4, panels_); ++i) pack_right(i);
      });
      const size_t shares =
          std::min(panels_, bands % workers == 0 ? 1 : ceil_div(3 * workers, bands));
      share_out(threads, bands * shares, [&](size_t task) {
        const size_t row = task / shares * band_rows;
        if (row >= p_.out.rows) return;
        multiply_band(row, std::min(band_rows, p_.out.rows - row),
                      panels_ * (task % shares) / shares, panels_ * (task % shares + 1) / shares);
      });
    }
  }

 private:
  static constexpr size_t kPerWord = kPairs ? 2 : 1;

  size_t length_of(size_t stretch) const { return std::min(step_, depth_ - stretch * step_); }
  float* packed(size_t stretch, size_t panel) const {
    return right_ + (stretch * panels_ + panel) * panel_size_;
  }
  float* scales_of(float* panel) const { return panel + panel_size_ - kTileCols; }

  HWY_NOINLINE void pack_right(size_t panel) const {
    const size_t col = (first_panel_ + panel) * kTileCols;
    for (size_t s = 0; s < stretches_; ++s) {
      const size_t cols = std::min(kTileCols, p_.out.cols - col);
      const Floats from = p_.b.is_bf16 ? widened_part_of(p_.b, s * step_, length_of(s), col, cols)
                                       : part_of(p_.b, s * step_, length_of(s), col, cols);
      thread_local Buffer<float> memory;
      const Floats plain{kPairs ? memory.resize(step_ * kTileCols) : packed(s, panel),
                         round_up(length_of(s), kPerWord), kTileCols, kTileCols};
      arrange(from, p_.b.transposed, plain);
#if BITPRESS_HAS_PAIRS
      if (kPairs) pair_columns(plain, packed(s, panel), scales_of(packed(s, panel)));
#endif
    }
  }

  Floats pack_left(size_t stretch, size_t row, size_t rows, [[maybe_unused]] float* scales) const {
    thread_local Buffer<float> memory;
    const size_t length = length_of(stretch);
    const Floats from = part_of(p_.a, row, rows, stretch * step_, length);
    const Floats plain{memory.resize(2 * kBandRows * step_), round_up(rows, kTileRows),
                       round_up(length, kPairs ? 16 : 1), step_};
    const bool ready = kPairs && !p_.a.transposed && rows == plain.rows && length == plain.cols;
    if (!ready) arrange(from, p_.a.transposed, plain);
    if (!kPairs) return plain;
    const Floats pairs{plain[kBandRows], plain.rows, ceil_div(length, 2), step_ / 2};
#if BITPRESS_HAS_PAIRS
    pair_rows(ready ? from : plain, pairs, scales);
#endif
    return pairs;
  }

  HWY_NOINLINE void multiply_band(size_t row, size_t rows, size_t begin, size_t end) const {
    float scales[kBandRows];
    auto* tile = multiply_tile<kPairs>;
#if BITPRESS_HAS_PAIRS
    if (kPairs && has_vnni()) tile = multiply_tile<true, HWY_TARGET <= HWY_AVX3>;
#endif
    for (size_t s = 0; s < stretches_; ++s) {
      const Floats left = pack_left(s, row, rows, scales);
      for (size_t panel = begin; panel < end; ++panel) {
        const size_t col = (first_panel_ + panel) * kTileCols;
        const Floats out = p_.out.col_range(col, std::min(kTileCols, p_.out.cols - col));
        float* right = packed(s, panel);
        for (size_t r = 0; r < rows; r += kTileRows) {
          tile(left[r], left.stride, right, left.cols,
               {out.row_range(row + r, std::min(kTileRows, rows - r)), p_.add || s > 0, p_.scale,
                scales + r, scales_of(right)});
        }
      }
    }
  }

  const Product& p_;
  size_t depth_;
  size_t step_;
  size_t stretches_;
  size_t panel_size_;
  float* right_ = nullptr;
  size_t first_panel_ = 0;
  size_t panels_ = 0;
};

// A small right factor does not repay the coarser rounding. The number of rows must not decide.
HWY_INLINE bool suits_amx(const Product& product) {
  constexpr size_t kLeastSide = 192;
  return product.precision == Precision::Rough &&
         std::min(product.b.rows(), product.b.cols()) >= kLeastSide && cpu::has_amx();
}

void multiply_matrices(const Product& product, ThreadPool* threads) {
  if (HWY_TARGET <= HWY_AVX3 && suits_amx(product)) {
    cpu::multiply_on_amx(product, threads);
  } else if (is_thin(product)) {
    share_out(threads, ceil_div(product.out.cols, kThinCols),
              [&](size_t task) { multiply_thin(product, task * kThinCols); });
  } else if (BITPRESS_HAS_PAIRS && product.precision != Precision::Exact) {
    PackedProduct<BITPRESS_HAS_PAIRS>(product).run(threads);
  } else {
    PackedProduct<false>(product).run(threads);
  }
}

}  // namespace bitpress::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitpress {

HWY_EXPORT(multiply_matrices);

void cpu::multiply(const Product& product, ThreadPool* threads) {
  if (product.out.rows == 0 || product.out.cols == 0) return;
  HWY_DYNAMIC_DISPATCH(multiply_matrices)(product, threads);
}

}  // namespace bitpress
#endif
