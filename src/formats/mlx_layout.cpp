#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "codecs/cast.h"
#include "codecs/pack.h"
#include "formats/mlx.h"

namespace bitpress {
namespace {

class MlxLayout : public Layout {
 public:
  std::vector<Field> fields(const Layer& layer) const override {
    const Scheme& scheme = *layer.scheme;
    const auto field = [&](const char* suffix, DType dtype, size_t width) {
      Shape shape = layer.shape.size() > 2 ? layer.shape : Shape{layer.rows, 0};
      shape.back() = width;
      return row_major_field({layer.module() + suffix, dtype, std::move(shape)});
    };
    const size_t groups = scheme.groups(layer.cols);
    std::vector<Field> fields{
        field(".weight", DType::U32, layer.cols * scheme.bits / 32),
        field(".scales", is_affine(scheme) ? scheme.scale_dtype : DType::U8, groups)};
    if (is_affine(scheme)) fields.push_back(field(".biases", scheme.scale_dtype, groups));
    return fields;
  }

  void pack(const Layer& layer, const Tile& tile, size_t row, Strip& strip) const override {
    const Scheme& scheme = tile.scheme;
    for (size_t r = 0; r < tile.rows; ++r) {
      std::byte* to = strip.at(kCodes, row + r);
      if (is_affine(scheme)) {
        pack_codes(tile.row(r), tile.cols, scheme.bits, to);
      } else {
        pack_nibbles(tile.row(r), tile.cols, to);
      }
    }
    const size_t count = tile.scales.size();
    narrow(tile.scales.data(), scheme.scale_dtype, strip.at(kScales, row), count);
    if (!is_affine(scheme)) return;

    // Integers from another format have zero points, and no offsets.
    thread_local std::vector<float> biases;
    biases.resize(count);
    const int half = 1 << (scheme.bits - 1);
    for (size_t i = 0; i < count; ++i) {
      biases[i] =
          0 - (tile.offsets.empty() ? static_cast<float>(tile.zeros[i] + half) * tile.scales[i]
                                    : tile.offsets[i]);
    }
    narrow(biases.data(), scheme.scale_dtype, strip.at(kBiases, row), count);
    if (!tile.offsets.empty()) return;
    std::vector<float> stored(count);
    widen(strip.at(kBiases, row), scheme.scale_dtype, stored.data(), count);
    if (stored == biases) return;
    fail_tensor({}, layer.name,
                "has zero points whose biases {} cannot hold exactly; `bitpress quantize` can "
                "round it again",
                dtype_name(scheme.scale_dtype));
  }

  void unpack(const Layer& /*layer*/, const Strip& strip, size_t row, Tile& tile) const override {
    const Scheme& scheme = tile.scheme;
    for (size_t r = 0; r < tile.rows; ++r) {
      const std::byte* from = strip.at(kCodes, row + r);
      if (is_affine(scheme)) {
        unpack_codes(from, tile.cols, scheme.bits, tile.row(r));
      } else if (scheme.bits == 4) {
        unpack_nibbles(from, tile.cols, tile.row(r));
      } else {
        std::memcpy(tile.row(r), from, tile.cols);
      }
    }
    const size_t count = tile.scales.size();
    widen(strip.at(kScales, row), scheme.scale_dtype, tile.scales.data(), count);
    const int half = is_affine(scheme) ? 1 << (scheme.bits - 1) : 0;
    std::fill_n(tile.zeros.data(), count, static_cast<int8_t>(-half));
    if (!is_affine(scheme)) return;
    tile.offsets.resize(count);
    widen(strip.at(kBiases, row), scheme.scale_dtype, tile.offsets.data(), count);
    for (float& offset : tile.offsets) offset = -offset;
  }

 private:
  enum { kCodes, kScales, kBiases };

  static bool is_affine(const Scheme& scheme) { return scheme.codec == &kAffineCodec; }
};

}  // namespace

const Layout* mlx_layout() {
  static const MlxLayout layout;
  return &layout;
}

}  // namespace bitpress
