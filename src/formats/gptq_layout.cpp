#include "formats/gptq_layout.h"

#include <array>
#include <cstring>

#include "base/error.h"
#include "codecs/awq_pack.h"
#include "codecs/cast.h"
#include "codecs/pack.h"

namespace bitpress {
namespace {

struct GptqField {
  enum Index { kWeights, kZeros, kScales, kGroupIndex };
};

std::vector<Field> zeros_and_scales(const Layer& layer, Field weights) {
  const Scheme& scheme = *layer.scheme;
  const size_t groups = scheme.groups(layer.cols);
  const size_t zero_words = packed_bytes(layer.rows, scheme.bits) / 4;
  return {std::move(weights),
          transposed_field({layer.module() + ".qzeros", DType::I32, {groups, zero_words}},
                           kTileRows, packed_bytes(kTileRows, scheme.bits)),
          transposed_field({layer.module() + ".scales", scheme.scale_dtype, {groups, layer.rows}},
                           1, dtype_bytes(scheme.scale_dtype))};
}

void pack_scales(const Tile& tile, size_t row, Strip& strip) {
  std::vector<float> scales(tile.groups * tile.rows);
  transpose_words(tile.scales.data(), tile.groups * 4, scales.data(), tile.rows * 4, tile.rows,
                  tile.groups);
  std::byte* const out = strip.at(GptqField::kScales, row);
  for (size_t g = 0; g < tile.groups; ++g) {
    narrow(&scales[g * tile.rows], tile.scheme.scale_dtype,
           out + g * strip.stride(GptqField::kScales), tile.rows);
  }
}

void unpack_scales(const Strip& strip, size_t row, Tile& tile) {
  std::vector<float> column(tile.rows);
  for (size_t g = 0; g < tile.groups; ++g) {
    widen(strip.at(GptqField::kScales, row) + g * strip.stride(GptqField::kScales),
          tile.scheme.scale_dtype, column.data(), tile.rows);
    for (size_t r = 0; r < tile.rows; ++r) tile.scales[r * tile.groups + g] = column[r];
  }
}

class GptqLayout : public Layout {
 public:
  GptqLayout(Zeros zeros, bool with_group_index) : zeros_(zeros), indexed_(with_group_index) {}

  std::vector<Field> fields(const Layer& layer) const override {
    const size_t words = packed_bytes(layer.cols, layer.scheme->bits) / 4;
    std::vector<Field> fields = zeros_and_scales(
        layer,
        transposed_field({layer.module() + ".qweight", DType::I32, {words, layer.rows}}, 1, 4));
    if (indexed_)
      fields.push_back(whole_field({layer.module() + ".g_idx", DType::I32, {layer.cols}}));
    return fields;
  }

  void pack(const Layer& /*layer*/, const Tile& tile, size_t row, Strip& strip) const override {
    const int bits = tile.scheme.bits;
    const size_t row_bytes = packed_bytes(tile.cols, bits);
    const size_t stride = round_up(row_bytes, 128) + 64;  // an odd number of cache lines
    thread_local Buffer<std::byte> packed;
    packed.resize(tile.rows * stride);
    for (size_t r = 0; r < tile.rows; ++r)
      pack_codes(tile.row(r), tile.cols, bits, &packed[r * stride]);
    transpose_words(packed.data(), stride, strip.at(GptqField::kWeights, row),
                    strip.stride(GptqField::kWeights), tile.rows, row_bytes / 4);

    pack_scales(tile, row, strip);
    std::vector<int8_t> zeros(tile.rows);
    std::byte* const zeros_out = strip.at(GptqField::kZeros, row);
    for (size_t g = 0; g < tile.groups; ++g) {
      if (g == 0 || !tile.scheme.symmetric) {
        for (size_t r = 0; r < tile.rows; ++r) {
          zeros[r] = static_cast<int8_t>(tile.zeros[r * tile.groups + g] - (zeros_ != Zeros::True));
        }
      }
      pack_codes(zeros.data(), tile.rows, bits, zeros_out + g * strip.stride(GptqField::kZeros));
    }
    if (indexed_ && row == 0) {
      auto* index = reinterpret_cast<uint32_t*>(strip.at(GptqField::kGroupIndex, 0));
      for (size_t k = 0; k < tile.cols; ++k) index[k] = k / tile.scheme.group_cols(tile.cols);
    }
  }

  void unpack(const Layer& layer, const Strip& strip, size_t row, Tile& tile) const override {
    const int bits = tile.scheme.bits;
    const size_t row_bytes = packed_bytes(tile.cols, bits);
    thread_local Buffer<std::byte> packed;
    packed.resize(tile.rows * row_bytes);
    transpose_words(strip.at(GptqField::kWeights, row), strip.stride(GptqField::kWeights),
                    packed.data(), row_bytes, row_bytes / 4, tile.rows);
    for (size_t r = 0; r < tile.rows; ++r) {
      unpack_codes(&packed[r * row_bytes], tile.cols, bits, tile.row(r));
    }
    unpack_scales(strip, row, tile);
    unpack_zeros(strip, row, tile);
    if (indexed_) read_group_index(layer, strip.at(GptqField::kGroupIndex, row), tile);
  }

 private:
  void unpack_zeros(const Strip& strip, size_t row, Tile& tile) const {
    const int bits = tile.scheme.bits;
    const int half = 1 << (bits - 1);
    const bool by_word = zeros_ == Zeros::Borrowed && 32 % bits == 0;
    const int by_field = zeros_ != Zeros::True && !by_word ? 1 : 0;
    std::vector<uint32_t> words(packed_bytes(tile.rows, bits) / 4);
    std::vector<int8_t> zeros(tile.rows);
    for (size_t g = 0; g < tile.groups; ++g) {
      std::memcpy(words.data(),
                  strip.at(GptqField::kZeros, row) + g * strip.stride(GptqField::kZeros),
                  words.size() * 4);
      if (by_word) {
        for (uint32_t& word : words) word += 0xFFFFFFFF / (2 * half - 1);  // a one in each field
      }
      unpack_codes(words.data(), tile.rows, bits, zeros.data());
      for (size_t r = 0; r < tile.rows; ++r) {
        tile.zeros[r * tile.groups + g] =
            static_cast<int8_t>((zeros[r] + half + by_field) % (2 * half) - half);
      }
    }
  }

  Zeros zeros_;
  bool indexed_;
};

class AwqLayout : public Layout {
 public:
  std::vector<Field> fields(const Layer& layer) const override {
    return zeros_and_scales(
        layer, transposed_field(
                   {layer.module() + ".qweight", DType::I32, {layer.cols, layer.rows / 8}}, 8, 4));
  }

  void pack(const Layer& /*layer*/, const Tile& tile, size_t row, Strip& strip) const override {
    pack_awq(tile.row(0), tile.stride, tile.rows, tile.cols, strip.at(GptqField::kWeights, row),
             strip.stride(GptqField::kWeights));
    pack_awq(tile.zeros.data(), tile.groups, tile.rows, tile.groups,
             strip.at(GptqField::kZeros, row), strip.stride(GptqField::kZeros));
    pack_scales(tile, row, strip);
  }

  void unpack(const Layer& /*layer*/, const Strip& strip, size_t row, Tile& tile) const override {
    unpack_awq(strip.at(GptqField::kWeights, row), strip.stride(GptqField::kWeights), tile.rows,
               tile.cols, tile.row(0), tile.stride);
    unpack_awq(strip.at(GptqField::kZeros, row), strip.stride(GptqField::kZeros), tile.rows,
               tile.groups, tile.zeros.data(), tile.groups);
    unpack_scales(strip, row, tile);
  }
};

}  // namespace

const Layout* gptq_layout(Zeros zeros, bool with_group_index) {
  static const std::array<GptqLayout, 6> layouts{{{Zeros::True, false},
                                                  {Zeros::True, true},
                                                  {Zeros::MinusOne, false},
                                                  {Zeros::MinusOne, true},
                                                  {Zeros::Borrowed, false},
                                                  {Zeros::Borrowed, true}}};
  return &layouts[2 * static_cast<size_t>(zeros) + (with_group_index ? 1 : 0)];
}

const Layout* awq_layout() {
  static const AwqLayout layout;
  return &layout;
}

std::vector<Layer> find_gptq_layers(const Stored& stored, const Recipe& recipe, Zeros zeros,
                                    bool awq) {
  std::vector<Layer> layers;
  for (const auto& [packed, module, named_scheme] : stored.packed_modules(recipe, {".qweight"})) {
    Scheme scheme = named_scheme;
    const StoredTensor& scales = stored.require_scales(module + ".scales", *packed);
    if (packed->shape.size() != 2 || (awq && scheme.bits != 4)) fail_misfit(*packed, scheme);
    scheme.scale_dtype = scales.dtype;
    const size_t rows = awq ? packed->shape[1] * 8 : packed->shape[1];
    const size_t cols = awq ? packed->shape[0] : packed->shape[0] * 32 / scheme.bits;
    const bool indexed = stored.checkpoint.find(module + ".g_idx") != nullptr;
    layers.push_back({{module + ".weight", stored.dtype, {rows, cols}},
                      rows,
                      cols,
                      false,
                      ValueChange::None,
                      scheme,
                      awq ? awq_layout() : gptq_layout(zeros, indexed)});
  }
  return layers;
}

std::string gptq_scheme_fault(const Scheme& scheme) {
  if (!is_weight_only_integer(scheme)) {
    return "holds only integer weights with float activations";
  }
  return scheme.bits <= 4 || scheme.bits == 8 ? "" : "holds only 2, 3, 4 or 8 bits";
}

std::string gptq_shape_fault(const Layer& layer) {
  return layer.rows % 32 == 0 && layer.cols % 32 == 0 ? "" : "a side that 32 does not divide";
}

}  // namespace bitpress
