#include "codecs/block_types.h"

#include "base/strings.h"
#include "codecs/cast.h"

namespace bitpress {
namespace {

std::vector<BlockType> declare_block_types() {
  const auto named = [](std::string_view name) { return find_ggml_type(&GgmlType::name, name); };
  constexpr Levels kNonLinear{
      -127,
      113,
      {},
      16,
      {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}};
  constexpr Levels kTwoBits{-43, 43, {}, 6, {-43, -25, -8, 8, 25, 43}};
  constexpr Levels kTernary{-9, 9, {0, 8}};
  constexpr BlockType::Steps kEighths{0, 15, 0.25F, 0.125F};
  const Codebooks& books = codebooks();
  return {
      {named("Q4_0"), 32, {-8, 7}},
      {named("Q4_1"), 32, {0, 15}, {}, true},
      {named("Q5_0"), 32, {-16, 15}},
      {named("Q5_1"), 32, {0, 31}, {}, true},
      {named("Q8_0"), 32, {-127, 127}},
      {named("Q2_K"), 16, {0, 3}, {0, 15}, true},
      {named("Q3_K"), 16, {-4, 3}, {-32, 31}},
      {named("Q4_K"), 32, {0, 15}, {0, 63}, true},
      {named("Q5_K"), 32, {0, 31}, {0, 63}, true},
      {named("Q6_K"), 16, {-32, 31}, {-128, 127}},
      {named("IQ4_NL"), 32, kNonLinear},
      {named("IQ4_XS"), 32, kNonLinear, {-32, 31}},
      {named("IQ2_XXS"), 32, kTwoBits, kEighths, false, &books.iq2_xxs},
      {named("IQ2_XS"), 16, kTwoBits, kEighths, false, &books.iq2_xs},
      {named("IQ2_S"), 16, kTwoBits, kEighths, false, &books.iq2_s},
      {named("IQ3_XXS"), 32, {-62, 62, {0, 8}}, {0, 15, 0.5F, 0.25F}, false, &books.iq3_xxs},
      {named("IQ3_S"), 32, {-15, 15, {0, 2}}, {0, 15, 2, 1}, false, &books.iq3_s},
      // Their levels are 8 and 2 times the format's, which makes them whole.
      {named("IQ1_S"), 32, kTernary, {0, 7, 0.25F, 0.125F}, false, &books.iq1, false},
      {named("IQ1_M"), 16, kTernary, {0, 7, 0.25F, 0.125F}, false, &books.iq1, false},
  };
}

}  // namespace

Scheme BlockType::scheme() const {
  return {.codec = &kBlockCodec,
          .bits = static_cast<int>(bits()),
          .group_size = static_cast<int>(group),
          .blocks = this};
}

std::span<const BlockType> all_block_types() {
  static const std::vector<BlockType> types = declare_block_types();
  return types;
}

const BlockType* find_block_type(std::string_view name) {
  for (const BlockType& type : all_block_types()) {
    if (lower(type.stored->name) == lower(name)) return &type;
  }
  return nullptr;
}

void make_room_for_factors(Tile& tile) {
  tile.factors.resize(tile.rows * RowFactors<int8_t>::bytes(tile));
  if (tile.scheme.blocks->has_offsets) tile.offsets.resize(tile.rows * tile.groups);
  std::fill_n(tile.zeros.data(), tile.zeros.size(), 0);
}

// --scheme names llama.cpp's presets and not its types, so there is nothing to parse.
const Codec kBlockCodec{
    .name = [](const Scheme& scheme) { return std::string(scheme.blocks->stored->name); },
    .levels = [](const Scheme& scheme) { return scheme.blocks->levels; },
    .fit = fit_blocks,
    .decode = [](const int8_t* codes, float* levels,
                 size_t count) { widen(codes, DType::I8, levels, count); },
    .settle = settle_blocks};

}  // namespace bitpress
