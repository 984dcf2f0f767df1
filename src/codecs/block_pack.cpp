// The bits of GGUF's blocks. Each layout is written once, and walked to pack or to unpack.

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "codecs/block_types.h"
#include "codecs/cast.h"

namespace bitpress {
namespace {

// A block's numbers as the file has them: none is negative.
struct BlockFields {
  uint16_t scale = 0, offset = 0;
  uint8_t steps[16] = {}, offset_steps[16] = {};
  uint8_t codes[256] = {};
  uint16_t entries[64] = {};
  uint8_t signs[32] = {};  // a bit for each weight
};

template <bool kPacks>
class BitWalk {
 public:
  using Byte = std::conditional_t<kPacks, uint8_t, const uint8_t>;

  explicit BitWalk(Byte* bytes) : bytes_(bytes) {}

  // The next `width` bits, lowest first, are those of `item` from `shift` up.
  template <class T>
  void next(T& item, unsigned width, unsigned shift = 0) {
    for (unsigned taken = 0; width > 0; width -= taken, shift += taken, bit_ += taken) {
      taken = std::min(width, 8 - bit_ % 8);
      const unsigned mask = (1U << taken) - 1;
      if constexpr (kPacks) {
        bytes_[bit_ / 8] |= (item >> shift & mask) << bit_ % 8;
      } else {
        item |= (bytes_[bit_ / 8] >> bit_ % 8 & mask) << shift;
      }
    }
  }

  template <class T>
  void each(T* items, size_t count, unsigned width, unsigned shift = 0) {
    for (size_t i = 0; i < count; ++i) next(items[i], width, shift);
  }

  // Runs of kRun items lie one above another in kRun bytes, as many as fit:
  //
  //   bits 4-7   item kRun   kRun + 1  ...  |  3 kRun ...
  //   bits 0-3   item 0      1         ...  |  2 kRun ...
  template <unsigned kWidth, size_t kRun>
  void stacked(uint8_t* items, size_t count, unsigned shift = 0) {
    constexpr unsigned kMask = (1U << kWidth) - 1;
    for (size_t run = 0; run < count / kRun; ++run) {
      Byte* __restrict bytes = bytes_ + bit_ / 8 + run * kWidth / 8 * kRun;
      uint8_t* __restrict some = items + run * kRun;
      const unsigned height = run * kWidth % 8;
      for (size_t i = 0; i < kRun; ++i) {
        if constexpr (kPacks) {
          bytes[i] |= (some[i] >> shift & kMask) << height;
        } else {
          some[i] |= (bytes[i] >> height & kMask) << shift;
        }
      }
    }
    bit_ += count * kWidth;
  }

 private:
  Byte* bytes_;
  unsigned bit_ = 0;
};

constexpr uint32_t id_of(std::string_view name) {
  return find_ggml_type(&GgmlType::name, name)->id;
}

template <class Walk>
void walk_six_bit_steps(Walk& walk, BlockFields& b) {
  for (uint8_t* steps : {b.steps, b.offset_steps}) {
    for (size_t j = 0; j < 4; ++j) {
      walk.next(steps[j], 6);
      walk.next(steps[j + 4], 2, 4);
    }
  }
  for (size_t j = 4; j < 8; ++j) {
    walk.next(b.steps[j], 4);
    walk.next(b.offset_steps[j], 4);
  }
}

template <class Walk>
void walk_levels(const BlockType& type, Walk walk, BlockFields& b) {
  switch (const uint32_t id = type.stored->id) {
    case id_of("Q2_K"):
      for (size_t g = 0; g < 16; ++g) {
        walk.next(b.steps[g], 4);
        walk.next(b.offset_steps[g], 4);
      }
      walk.template stacked<2, 32>(b.codes, 256);
      walk.next(b.scale, 16);
      return walk.next(b.offset, 16);
    case id_of("Q3_K"):
      walk.template stacked<1, 32>(b.codes, 256, 2);
      walk.template stacked<2, 32>(b.codes, 256);
      walk.template stacked<4, 8>(b.steps, 16);
      walk.template stacked<2, 4>(b.steps, 16, 4);
      return walk.next(b.scale, 16);
    case id_of("Q4_K"):
    case id_of("Q5_K"):
      walk.next(b.scale, 16);
      walk.next(b.offset, 16);
      walk_six_bit_steps(walk, b);
      if (id == id_of("Q5_K")) walk.template stacked<1, 32>(b.codes, 256, 4);
      return walk.template stacked<4, 32>(b.codes, 256);
    case id_of("Q6_K"):
      walk.template stacked<4, 64>(b.codes, 256);
      walk.template stacked<2, 32>(b.codes, 256, 4);
      walk.template stacked<8, 16>(b.steps, 16);
      return walk.next(b.scale, 16);
    case id_of("Q8_0"):
      walk.next(b.scale, 16);
      return walk.template stacked<8, 32>(b.codes, 32);
    case id_of("IQ4_XS"):
      walk.next(b.scale, 16);
      walk.each(b.steps, 8, 2, 4);
      walk.each(b.steps, 8, 4);
      return walk.template stacked<4, 16>(b.codes, 256);
    default:
      walk.next(b.scale, 16);
      if (type.has_offsets) walk.next(b.offset, 16);
      if (id == id_of("Q5_0") || id == id_of("Q5_1")) walk.each(b.codes, 32, 1, 4);
      walk.template stacked<4, 16>(b.codes, 32);
  }
}

template <class Walk>
void walk_entries(const BlockType& type, Walk walk, BlockFields& b) {
  const uint32_t id = type.stored->id;
  const size_t count = 256 / type.codebook->size;
  if (id != id_of("IQ1_M")) walk.next(b.scale, 16);
  if (id != id_of("IQ2_XXS") && id != id_of("IQ2_XS")) walk.each(b.entries, count, 8);
  switch (id) {
    case id_of("IQ2_XXS"):
    case id_of("IQ3_XXS"):
      for (size_t g = 0; g < 8; ++g) {
        if (id == id_of("IQ2_XXS")) walk.each(b.entries + 4 * g, 4, 8);
        walk.each(b.signs + 4 * g, 4, 7);
        walk.next(b.steps[g], 4);
      }
      return;
    case id_of("IQ2_XS"):
      for (size_t i = 0; i < count; ++i) {
        walk.next(b.entries[i], 9);
        walk.next(b.signs[i], 7);
      }
      return walk.each(b.steps, 16, 4);
    case id_of("IQ2_S"):
      walk.each(b.signs, 32, 8);
      walk.each(b.entries, count, 2, 8);
      return walk.each(b.steps, 16, 4);
    case id_of("IQ3_S"):
      walk.each(b.entries, count, 1, 8);
      walk.each(b.signs, 32, 8);
      return walk.each(b.steps, 8, 4);
    case id_of("IQ1_S"):  // a sign is that of the shift of a group's levels
      for (size_t g = 0; g < 8; ++g) {
        walk.each(b.entries + 4 * g, 4, 3, 8);
        walk.next(b.steps[g], 3);
        walk.next(b.signs[4 * g], 1);
        std::fill_n(b.signs + 4 * g + 1, 3, b.signs[4 * g]);
      }
      return;
    default:  // IQ1_M, in which each entry has a shift
      for (size_t i = 0; i < count; ++i) {
        walk.next(b.entries[i], 3, 8);
        walk.next(b.signs[i], 1);
      }
      for (unsigned part = 0; part < 4; ++part) {
        walk.each(b.steps + size_t{4} * part, 4, 3);
        walk.next(b.scale, 4, 4 * part);
      }
  }
}

// What the file adds to a signed number. Whole bytes are stored as they are.
int bias_of(float lowest) { return lowest < -100 ? 0 : -static_cast<int>(lowest); }

// Q4_1 and Q5_1 add their offset.
uint16_t offset_sign(const BlockType& type) { return type.groups() == 1 ? 0x8000 : 0; }

void name_levels(const BlockType& type, const int8_t* levels, BlockFields& b) {
  const size_t count = type.stored->weights;
  if (const Codebook* book = type.codebook) {
    for (size_t i = 0; i < count / book->size; ++i)
      b.entries[i] = book->index_of(levels + i * book->size);
    for (size_t k = 0; k < count; ++k) b.signs[k / 8] |= (levels[k] < 0 ? 1 : 0) << k % 8;
  } else if (type.levels.table_size > 0) {
    static const auto kPlaces = [&] {  // the IQ4 types share their table
      std::array<uint8_t, 256> places{};
      for (uint8_t i = 0; i < 16; ++i) places[static_cast<int>(type.levels.table[i]) + 128] = i;
      return places;
    }();
    for (size_t k = 0; k < count; ++k) b.codes[k] = kPlaces[levels[k] + 128];
  } else {
    const auto bias = static_cast<uint8_t>(bias_of(type.levels.low));
    for (size_t first = 0; first < count; first += 32) {
      uint8_t run[32];
      std::memcpy(run, levels + first, sizeof run);
      for (uint8_t& code : run) code += bias;
      std::memcpy(b.codes + first, run, sizeof run);
    }
  }
}

void find_entries(const BlockType& type, const BlockFields& b, int8_t* levels) {
  const Codebook& book = *type.codebook;
  for (size_t i = 0; i < 256 / book.size; ++i)
    std::copy_n(book.entry(b.entries[i]), book.size, levels + i * book.size);
  for (size_t i = 0; i < 32; ++i) {
    unsigned signs = b.signs[i];
    if (book.even_signs) signs |= std::popcount(signs) % 2 << 7;
    for (size_t k = 8 * i; k < 8 * i + 8; ++k) {
      const int shifted = levels[k] + (signs != 0 ? -1 : 1);
      const int with_sign = (signs >> k % 8 & 1) != 0 ? -levels[k] : levels[k];
      levels[k] = static_cast<int8_t>(&book == &codebooks().iq1 ? shifted : with_sign);
    }
  }
}

void find_levels(const BlockType& type, const BlockFields& b, int8_t* levels) {
  const size_t count = type.stored->weights;
  if (type.levels.table_size > 0) {
    for (size_t k = 0; k < count; ++k)
      levels[k] = static_cast<int8_t>(type.levels.table[b.codes[k]]);
  } else {
    const auto bias = static_cast<uint8_t>(bias_of(type.levels.low));
    for (size_t first = 0; first < count; first += 32) {
      uint8_t run[32];
      std::memcpy(run, b.codes + first, sizeof run);
      for (uint8_t& code : run) code -= bias;
      std::memcpy(levels + first, run, sizeof run);
    }
  }
}

}  // namespace

void pack_blocks(const Tile& tile, size_t row, uint8_t* to) {
  const BlockType& type = *tile.scheme.blocks;
  if (!type.is_writable) fail("{} is only read", type.stored->name);
  const RowFactors<const int8_t> factors(tile, row);
  const size_t blocks = tile.cols / type.stored->weights;
  const size_t groups = type.groups();
  const int bias = bias_of(type.steps.low);
  std::fill_n(to, blocks * type.stored->bytes, 0);
  for (size_t i = 0; i < blocks; ++i, to += type.stored->bytes) {
    BlockFields b{factors.blocks[i].scale, factors.blocks[i].offset};
    b.offset ^= offset_sign(type);
    for (size_t g = 0; g < groups; ++g) {
      b.steps[g] = factors.steps[i * groups + g] + bias;
      b.offset_steps[g] = factors.offset_steps[i * groups + g];
    }
    name_levels(type, tile.row(row) + i * type.stored->weights, b);
    type.codebook != nullptr ? walk_entries(type, BitWalk<true>(to), b)
                             : walk_levels(type, BitWalk<true>(to), b);
  }
}

void unpack_blocks(const uint8_t* from, size_t row, Tile& tile) {
  const BlockType& type = *tile.scheme.blocks;
  const RowFactors<int8_t> factors(tile, row);
  const size_t groups = type.groups();
  const int bias = bias_of(type.steps.low);
  for (size_t i = 0; i < tile.groups / groups; ++i, from += type.stored->bytes) {
    BlockFields b;
    int8_t* levels = tile.row(row) + i * type.stored->weights;
    if (type.codebook != nullptr) {
      walk_entries(type, BitWalk<false>(from), b);
      find_entries(type, b, levels);
    } else {
      walk_levels(type, BitWalk<false>(from), b);
      find_levels(type, b, levels);
    }
    factors.blocks[i] = {b.scale, static_cast<uint16_t>(b.offset ^ offset_sign(type))};
    float upper[2];
    widen(&factors.blocks[i], DType::F16, upper, 2);
    for (size_t g = 0, at = i * groups; g < groups; ++g, ++at) {
      factors.steps[at] = static_cast<int8_t>(groups == 1 ? 1 : b.steps[g] - bias);
      factors.offset_steps[at] = static_cast<int8_t>(groups == 1 ? 1 : b.offset_steps[g]);
      tile.scales[row * tile.groups + at] =
          upper[0] * (type.steps.gain * factors.steps[at] + type.steps.bias);
      if (type.has_offsets)
        tile.offsets[row * tile.groups + at] = upper[1] * factors.offset_steps[at];
    }
  }
}

}  // namespace bitpress
