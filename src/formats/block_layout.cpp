#include "codecs/block_types.h"
#include "formats/layout.h"

namespace bitpress {
namespace {

class BlockLayout : public Layout {
 public:
  std::vector<Field> fields(const Layer& layer) const override {
    const GgmlType* type = layer.scheme->blocks->stored;
    Shape shape = layer.transposed ? Shape{layer.rows, layer.cols} : layer.shape;
    shape.back() = layer.cols / type->weights * type->bytes;
    return {row_major_field({layer.name, DType::U8, std::move(shape), type})};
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

}  // namespace

const Layout* block_layout() {
  static const BlockLayout layout;
  return &layout;
}

}  // namespace bitpress
