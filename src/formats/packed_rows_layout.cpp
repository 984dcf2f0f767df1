#include "formats/layout.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "codecs/cast.h"
#include "codecs/pack.h"

namespace bitpress {
namespace {

struct PackedField {
  enum Index { kWeights, kScales, kZeros };
};

class PackedRowsLayout : public Layout {
 public:
  PackedRows options;

  std::vector<Field> fields(const Layer& layer) const override {
    const Scheme& scheme = *layer.scheme;
    const size_t groups = scheme.groups(layer.cols);
    const size_t row_words = words(stored_cols(layer), scheme.bits);
    std::vector<Field> fields{
        row_major_field({layer.name + "_packed", DType::I32, {layer.rows, row_words}}),
        row_major_field({layer.name + "_scale", scheme.scale_dtype, {layer.rows, groups}})};
    if (!scheme.symmetric) {
      const size_t step = zero_step(scheme.bits);
      fields.push_back(
          {{layer.name + "_zero_point", DType::I32, {words(layer.rows, scheme.bits), groups}},
           1,
           static_cast<uint32_t>(step),
           words(step, scheme.bits) * groups * 4});
    }
    if (options.with_shape) fields.push_back(whole_field({layer.name + "_shape", DType::I64, {2}}));
    if (options.with_group_index) {
      fields.push_back(whole_field({layer.name + "_g_idx", DType::I32, {layer.cols}}));
    }
    return fields;
  }

  void pack(const Layer& layer, const Tile& tile, size_t row, Strip& strip) const override {
    const int bits = tile.scheme.bits;
    const size_t cols = stored_cols(layer);
    for (size_t r = 0; r < tile.rows; ++r) {
      pack_codes(tile.row(r), cols, bits, strip.at(PackedField::kWeights, row + r));
    }
    narrow(tile.scales.data(), tile.scheme.scale_dtype, strip.at(PackedField::kScales, row),
           tile.scales.size());
    if (!tile.scheme.symmetric) pack_zeros(tile, row, strip);
    if (options.with_shape && row == 0) {
      const std::array<uint64_t, 2> shape{layer.rows, layer.cols};
      std::memcpy(strip.at(shape_field(tile), 0), shape.data(), sizeof shape);
    }
  }

  void unpack(const Layer& layer, const Strip& strip, size_t row, Tile& tile) const override {
    for (size_t r = 0; r < tile.rows; ++r) {
      unpack_run(strip.at(PackedField::kWeights, row + r), tile.cols, tile.scheme.bits,
                 tile.row(r));
    }
    widen(strip.at(PackedField::kScales, row), tile.scheme.scale_dtype, tile.scales.data(),
          tile.scales.size());
    if (tile.scheme.symmetric) {
      std::fill_n(tile.zeros.data(), tile.zeros.size(), 0);
    } else {
      unpack_zeros(layer, strip, row, tile);
    }
    if (options.with_group_index)
      read_group_index(layer, strip.at(shape_field(tile) + 1, row), tile);
  }

 private:
  static size_t shape_field(const Tile& tile) {
    return tile.scheme.symmetric ? PackedField::kZeros : PackedField::kZeros + 1;
  }

  size_t stored_cols(const Layer& layer) const {
    return options.padded ? round_up(layer.cols, layer.scheme->group_cols(layer.cols)) : layer.cols;
  }

  size_t words(size_t codes, int bits) const {
    return options.word_aligned ? ceil_div(codes, 32 / bits) : packed_bytes(codes, bits) / 4;
  }

  // So many rows' zero points fill whole words.
  size_t zero_step(int bits) const { return options.word_aligned ? 32 / bits : kTileRows; }

  void unpack_run(const void* packed, size_t count, int bits, int8_t* codes) const {
    if (!options.word_aligned) return unpack_codes(packed, count, bits, codes);
    const size_t per_word = 32 / bits;
    for (size_t i = 0; i < count; ++i) {
      const uint32_t word = static_cast<const uint32_t*>(packed)[i / per_word];
      const uint32_t code = (word >> (i % per_word * bits)) & ((1U << bits) - 1);
      codes[i] = static_cast<int8_t>(code - (1U << (bits - 1)));
    }
  }

  void pack_zeros(const Tile& tile, size_t row, Strip& strip) const {
    std::array<int8_t, kTileRows> zeros{};
    std::array<uint32_t, 8> packed{};
    for (size_t first = 0; first < tile.rows; first += kTileRows) {
      const size_t count = std::min(kTileRows, tile.rows - first);
      auto* to = reinterpret_cast<uint32_t*>(strip.at(PackedField::kZeros, row + first));
      for (size_t g = 0; g < tile.groups; ++g) {
        for (size_t r = 0; r < count; ++r) zeros[r] = tile.zeros[(first + r) * tile.groups + g];
        pack_codes(zeros.data(), count, tile.scheme.bits, packed.data());
        for (size_t w = 0; w < words(count, tile.scheme.bits); ++w)
          to[w * tile.groups + g] = packed[w];
      }
    }
  }

  void unpack_zeros(const Layer& layer, const Strip& strip, size_t row, Tile& tile) const {
    const int bits = tile.scheme.bits;
    const size_t step = zero_step(bits);
    std::array<int8_t, kTileRows> zeros{};
    std::array<uint32_t, 8> packed{};
    for (size_t first = row - row % step; first < row + tile.rows; first += step) {
      const size_t count = std::min(step, layer.rows - first);
      const auto* from = reinterpret_cast<const uint32_t*>(strip.at(PackedField::kZeros, first));
      for (size_t g = 0; g < tile.groups; ++g) {
        for (size_t w = 0; w < words(count, bits); ++w) packed[w] = from[w * tile.groups + g];
        unpack_run(packed.data(), count, bits, zeros.data());
        for (size_t r = std::max(first, row); r < std::min(first + count, row + tile.rows); ++r) {
          tile.zeros[(r - row) * tile.groups + g] = zeros[r - first];
        }
      }
    }
  }
};

}  // namespace

const Layout* packed_rows_layout(PackedRows options) {
  static const auto layouts = [] {
    std::array<PackedRowsLayout, 16> all;
    for (size_t i = 0; i < all.size(); ++i) {
      all[i].options = {(i & 1) != 0, (i & 2) != 0, (i & 4) != 0, (i & 8) != 0};
    }
    return all;
  }();
  return &layouts[options.padded + 2 * options.with_shape + 4 * options.with_group_index +
                  8 * options.word_aligned];
}

}  // namespace bitpress
