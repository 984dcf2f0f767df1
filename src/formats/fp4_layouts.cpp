#include "formats/fp4_layouts.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "codecs/cast.h"
#include "codecs/pack.h"

namespace bitpress {
namespace {

class Fp4Layout : public Layout {
 public:
  enum class Global { None, Divisor, Multiplier };

  explicit Fp4Layout(Global global) : global_(global) {}

  std::vector<Field> fields(const Layer& layer) const override {
    const bool is_modelopts = global_ == Global::Multiplier;
    std::vector<Field> fields{row_major_field({layer.name + (is_modelopts ? "" : "_packed"),
                                               DType::U8,
                                               {layer.rows, layer.cols / 2}}),
                              row_major_field({layer.name + "_scale",
                                               global_ == Global::None ? DType::U8 : DType::F8E4M3,
                                               {layer.rows, layer.scheme->groups(layer.cols)}})};
    if (global_ != Global::None) {
      fields.push_back(whole_field(
          {layer.name + (is_modelopts ? "_scale_2" : "_global_scale"), DType::F32, {1}}));
    }
    return fields;
  }

  void pack(const Layer& /*layer*/, const Tile& tile, size_t row, Strip& strip) const override {
    for (size_t r = 0; r < tile.rows; ++r)
      pack_nibbles(tile.row(r), tile.cols, strip.at(kCodes, row + r));
    const size_t count = tile.scales.size();
    if (global_ == Global::None)
      return narrow(tile.scales.data(), DType::F8E8M0, strip.at(kScales, row), count);
    std::vector<float> scales(tile.scales.data(), tile.scales.data() + count);
    for (float& scale : scales) scale *= tile.global_scale;
    narrow(scales.data(), DType::F8E4M3, strip.at(kScales, row), count);
    const float stored = as_stored(tile.global_scale);
    std::memcpy(strip.at(kGlobal, row), &stored, sizeof stored);
  }

  void unpack(const Layer& /*layer*/, const Strip& strip, size_t row, Tile& tile) const override {
    for (size_t r = 0; r < tile.rows; ++r)
      unpack_nibbles(strip.at(kCodes, row + r), tile.cols, tile.row(r));
    std::fill_n(tile.zeros.data(), tile.zeros.size(), 0);
    const size_t count = tile.scales.size();
    widen(strip.at(kScales, row), global_ == Global::None ? DType::F8E8M0 : DType::F8E4M3,
          tile.scales.data(), count);
    if (global_ == Global::None) return;
    float stored = 0;
    std::memcpy(&stored, strip.at(kGlobal, row), sizeof stored);
    // Any other would zero the layer, or turn it over, without a sign of damage.
    tile.global_scale = std::isnormal(stored) && stored > 0 ? as_stored(stored) : NAN;
    for (size_t i = 0; i < count; ++i) tile.scales[i] /= tile.global_scale;
  }

 private:
  enum { kCodes, kScales, kGlobal };

  // Either way between a tile's global scale and the stored one.
  float as_stored(float scale) const { return global_ == Global::Divisor ? scale : 1 / scale; }

  Global global_;
};

}  // namespace

const Layout* mxfp4_layout() {
  static const Fp4Layout layout(Fp4Layout::Global::None);
  return &layout;
}

const Layout* nvfp4_layout() {
  static const Fp4Layout layout(Fp4Layout::Global::Divisor);
  return &layout;
}

const Layout* modelopt_nvfp4_layout() {
  static const Fp4Layout layout(Fp4Layout::Global::Multiplier);
  return &layout;
}

Layer fp4_layer(const Stored& stored, const Stored::Module& module, const Layout* layout) {
  const Shape& packed = module.tensor->shape;
  if (packed.size() != 2 || 2 * packed[1] % module.scheme.group_size != 0)
    fail_misfit(*module.tensor, module.scheme);
  Layer layer = plain_layer({module.name + ".weight", stored.dtype, {packed[0], 2 * packed[1]}});
  layer.scheme = module.scheme;
  layer.layout = layout;
  return layer;
}

}  // namespace bitpress
