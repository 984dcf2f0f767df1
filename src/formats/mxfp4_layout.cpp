#include "formats/mxfp4_layout.h"

#include <algorithm>

#include "codecs/cast.h"

namespace bitpress {
namespace {

class Mxfp4Layout : public Layout {
 public:
  std::vector<Field> fields(const Layer& layer) const override {
    return {
        row_major_field({layer.name + "_packed", DType::U8, {layer.rows, layer.cols / 2}}),
        row_major_field(
            {layer.name + "_scale", DType::U8, {layer.rows, layer.scheme->groups(layer.cols)}})};
  }

  void pack(const Layer& /*layer*/, const Tile& tile, size_t row, Strip& strip) const override {
    for (size_t r = 0; r < tile.rows; ++r) {
      auto* bytes = reinterpret_cast<uint8_t*>(strip.at(kCodes, row + r));
      const int8_t* codes = tile.row(r);
      for (size_t k = 0, count = tile.cols / 2; k < count; ++k)
        bytes[k] = codes[2 * k] | codes[2 * k + 1] << 4;
    }
    narrow(tile.scales.data(), DType::F8E8M0, strip.at(kScales, row), tile.scales.size());
  }

  void unpack(const Layer& /*layer*/, const Strip& strip, size_t row, Tile& tile) const override {
    for (size_t r = 0; r < tile.rows; ++r) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(strip.at(kCodes, row + r));
      int8_t* codes = tile.row(r);
      for (size_t k = 0, count = tile.cols; k < count; ++k)
        codes[k] = static_cast<int8_t>(bytes[k / 2] >> (k % 2 * 4) & 15);
    }
    widen(strip.at(kScales, row), DType::F8E8M0, tile.scales.data(), tile.scales.size());
    std::fill_n(tile.zeros.data(), tile.zeros.size(), 0);
  }

 private:
  enum { kCodes, kScales };
};

}  // namespace

const Layout* mxfp4_layout() {
  static const Mxfp4Layout layout;
  return &layout;
}

Layer mxfp4_layer(const Stored& stored, const Stored::Module& module) {
  const Shape& packed = module.tensor->shape;
  if (packed.size() != 2) fail_misfit(*module.tensor, module.scheme);
  Layer layer = plain_layer({module.name + ".weight", stored.dtype, {packed[0], 2 * packed[1]}});
  layer.scheme = module.scheme;
  layer.layout = mxfp4_layout();
  return layer;
}

}  // namespace bitpress
