#include "formats/layout.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "codecs/cast.h"

namespace bitpress {
namespace {

struct ByteField {
  enum Index { kWeights, kScales, kZeros };
};

class ByteRowsLayout : public Layout {
 public:
  explicit ByteRowsLayout(std::string scale_suffix) : scale_suffix_(std::move(scale_suffix)) {}

  std::vector<Field> fields(const Layer& layer) const override {
    const Scheme& scheme = *layer.scheme;
    Shape scales = layer.shape;
    scales.back() = scheme.groups(layer.cols);
    size_t& rows = scales[scales.size() - 2];
    rows = ceil_div(rows, scheme.block_rows);
    if (scheme.block_rows == kAllRows) scales = {1};

    const DType codes = scheme.codec == &kIntegerCodec ? DType::I8 : DType::F8E4M3;
    const DType scale_dtype = scheme.scale_dtype == DType::F8E8M0 ? DType::U8 : scheme.scale_dtype;
    std::vector<Field> fields{
        row_major_field({layer.name, codes, layer.shape}),
        row_major_field({layer.name + scale_suffix_, scale_dtype, scales}, scheme.block_rows)};
    if (!scheme.symmetric) {
      fields.push_back(
          row_major_field({layer.name + "_zero_point", DType::I8, scales}, scheme.block_rows));
    }
    return fields;
  }

  void pack(const Layer& /*layer*/, const Tile& tile, size_t row, Strip& strip) const override {
    for (size_t r = 0; r < tile.rows; ++r) {
      std::memcpy(strip.at(ByteField::kWeights, row + r), tile.row(r), tile.cols);
      narrow(&tile.scales[r * tile.groups], tile.scheme.scale_dtype,
             strip.at(ByteField::kScales, row + r), tile.groups);
    }
  }

  void unpack(const Layer& /*layer*/, const Strip& strip, size_t row, Tile& tile) const override {
    std::fill_n(tile.zeros.data(), tile.zeros.size(), 0);
    for (size_t r = 0; r < tile.rows; ++r) {
      std::memcpy(tile.row(r), strip.at(ByteField::kWeights, row + r), tile.cols);
      widen(strip.at(ByteField::kScales, row + r), tile.scheme.scale_dtype,
            &tile.scales[r * tile.groups], tile.groups);
      if (!tile.scheme.symmetric) {
        std::memcpy(&tile.zeros[r * tile.groups], strip.at(ByteField::kZeros, row + r),
                    tile.groups);
      }
    }
  }

 private:
  std::string scale_suffix_;
};

}  // namespace

const Layout* byte_rows_layout(const std::string& scale_suffix) {
  static std::mutex mutex;
  static std::map<std::string, ByteRowsLayout> layouts;
  const std::lock_guard lock(mutex);
  return &layouts.try_emplace(scale_suffix, scale_suffix).first->second;
}

}  // namespace bitpress
