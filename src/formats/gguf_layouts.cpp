#include "formats/gguf_layouts.h"

#include "codecs/block_types.h"
#include "codecs/cast.h"

namespace bitpress {
namespace {

constexpr const GgmlType* kGgmlMxfp4 = find_ggml_type(&GgmlType::name, "MXFP4");

Field blocks_field(const Layer& layer, const GgmlType* type) {
  Shape shape = layer.transposed ? Shape{layer.rows, layer.cols} : layer.shape;
  shape.back() = layer.cols / type->weights * type->bytes;
  return row_major_field({layer.name, DType::U8, std::move(shape), type});
}

class BlockLayout : public Layout {
 public:
  std::vector<Field> fields(const Layer& layer) const override {
    return {blocks_field(layer, layer.scheme->blocks->stored)};
  }

  void pack(const Layer& /*layer*/, const Tile& tile, size_t row, Strip& strip) const override {
    for (size_t r = 0; r < tile.rows; ++r)
      pack_blocks(tile, r, reinterpret_cast<uint8_t*>(strip.at(0, row + r)));
  }

  void unpack(const Layer& /*layer*/, const Strip& strip, size_t row, Tile& tile) const override {
    make_room_for_factors(tile);
    for (size_t r = 0; r < tile.rows; ++r)
      unpack_blocks(reinterpret_cast<const uint8_t*>(strip.at(0, row + r)), r, tile);
  }
};

class GgufMxfp4Layout : public Layout {
 public:
  std::vector<Field> fields(const Layer& layer) const override {
    return {blocks_field(layer, kGgmlMxfp4)};
  }

  void pack(const Layer& /*layer*/, const Tile& tile, size_t row, Strip& strip) const override {
    std::vector<uint8_t> exponents(tile.groups);
    for (size_t r = 0; r < tile.rows; ++r) {
      narrow(&tile.scales[r * tile.groups], DType::F8E8M0, exponents.data(), tile.groups);
      auto* __restrict to = reinterpret_cast<uint8_t*>(strip.at(0, row + r));
      const int8_t* __restrict codes = tile.row(r);
      for (const uint8_t exponent : exponents) {
        to[0] = exponent;
        for (size_t k = 0; k < 16; ++k) to[1 + k] = codes[k] | codes[k + 16] << 4;
        to += 17;
        codes += 32;
      }
    }
  }

  void unpack(const Layer& /*layer*/, const Strip& strip, size_t row, Tile& tile) const override {
    std::vector<uint8_t> exponents(tile.groups);
    for (size_t r = 0; r < tile.rows; ++r) {
      const auto* __restrict from = reinterpret_cast<const uint8_t*>(strip.at(0, row + r));
      int8_t* __restrict codes = tile.row(r);
      for (uint8_t& exponent : exponents) {
        exponent = from[0];
        for (size_t k = 0; k < 16; ++k) codes[k] = static_cast<int8_t>(from[1 + k] & 15);
        for (size_t k = 0; k < 16; ++k) codes[k + 16] = static_cast<int8_t>(from[1 + k] >> 4);
        from += 17;
        codes += 32;
      }
      widen(exponents.data(), DType::F8E8M0, &tile.scales[r * tile.groups], tile.groups);
    }
    std::fill_n(tile.zeros.data(), tile.zeros.size(), 0);
  }
};

}  // namespace

const Layout* block_layout() {
  static const BlockLayout layout;
  return &layout;
}

const Layout* gguf_mxfp4_layout() {
  static const GgufMxfp4Layout layout;
  return &layout;
}

bool store_as(const GgmlType& type, Layer& layer) {
  if (&type == kGgmlMxfp4) {
    layer.scheme = parse_scheme("MXFP4A16").scheme;
    layer.layout = gguf_mxfp4_layout();
  } else if (const BlockType* blocks = find_block_type(type.name)) {
    layer.scheme = blocks->scheme();
    layer.layout = block_layout();
  } else {
    return false;
  }
  return true;
}

}  // namespace bitpress
