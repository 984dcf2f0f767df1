#include "codecs/pack.h"

#include <algorithm>
#include <bit>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/pack.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace bitpress::HWY_NAMESPACE {

static_assert(std::endian::native == std::endian::little);

namespace hn = hwy::HWY_NAMESPACE;

// Each 64-bit lane holds eight codes: a byte each, or squeezed into its lowest `bits` bytes.
using D = hn::CappedTag<uint64_t, 8>;
using V = hn::Vec<D>;
constexpr size_t kLanes = hn::MaxLanes(D());
constexpr size_t kChunk = 256;  // codes; a whole number of words at every width

// The low `bits` bits of every `period` bits.
HWY_INLINE V fields(int bits, int period) {
  const uint64_t ones = period == 64 ? 1 : ~uint64_t{0} / ((uint64_t{1} << period) - 1);
  return hn::Set(D(), ones * ((uint64_t{1} << bits) - 1));
}

template <int kBits>
HWY_INLINE V sign_bits() {
  return hn::ShiftLeft<kBits - 1>(fields(1, 8));
}

// Joins neighbouring fields of kWidth bits that lie kPeriod apart, or splits them again.
template <int kWidth, int kPeriod>
HWY_INLINE V join(V x) {
  const V low = fields(kWidth, 2 * kPeriod);
  return (x & low) | (hn::ShiftRight<kPeriod - kWidth>(x) & hn::ShiftLeft<kWidth>(low));
}

template <int kWidth, int kPeriod>
HWY_INLINE V part(V x) {
  const V low = fields(kWidth, 2 * kPeriod);
  return (x & low) | hn::ShiftLeft<kPeriod - kWidth>(x & hn::ShiftLeft<kWidth>(low));
}

template <int kBits>
HWY_INLINE void pack_chunk(const int8_t* codes, uint8_t* packed) {
  uint64_t squeezed[kChunk / 8];
  for (size_t i = 0; i < kChunk / 8; i += kLanes) {
    V x = hn::LoadU(D(), reinterpret_cast<const uint64_t*>(codes) + i) ^ sign_bits<kBits>();
    if constexpr (kBits < 8) x = join<4 * kBits, 32>(join<2 * kBits, 16>(join<kBits, 8>(x)));
    if constexpr (kBits == 8) {
      hn::StoreU(x, D(), reinterpret_cast<uint64_t*>(packed) + i);
    } else if constexpr (kBits == 4) {
      const hn::Rebind<uint32_t, D> words;
      hn::StoreU(hn::TruncateTo(words, x), words, reinterpret_cast<uint32_t*>(packed) + i);
    } else {
      hn::StoreU(x, D(), squeezed + i);
    }
  }
  if constexpr (kBits != 4 && kBits != 8) {
#pragma GCC unroll 32
    for (size_t i = 0; i < kChunk / 8; ++i) {
      std::memcpy(packed + i * kBits, &squeezed[i],
                  i * kBits + 8 <= kChunk * kBits / 8 ? 8 : kBits);
    }
  }
}

template <int kBits>
HWY_INLINE void unpack_chunk(const uint8_t* packed, int8_t* codes) {
  uint64_t squeezed[kChunk / 8];
#pragma GCC unroll 32
  for (size_t i = 0; i < kChunk / 8; ++i) {
    uint64_t eight = 0;
    const size_t bytes_left = kChunk * kBits / 8 - i * kBits;
    // NOLINTNEXTLINE(bugprone-branch-clone): the two sizes are equal only at 8 bits
    std::memcpy(&eight, packed + i * kBits, bytes_left >= 8 ? 8 : kBits);
    squeezed[i] = eight;
  }
  const V top_bits = sign_bits<8>();
  for (size_t i = 0; i < kChunk / 8; i += kLanes) {
    V x = hn::LoadU(D(), squeezed + i);
    if constexpr (kBits < 8) {
      x = part<kBits, 8>(part<2 * kBits, 16>(part<4 * kBits, 32>(x)));
      x = (x | top_bits) - sign_bits<kBits>();  // the top bit stops a borrow at each byte
    }
    hn::StoreU(x ^ top_bits, D(), reinterpret_cast<uint64_t*>(codes) + i);
  }
}

template <int kBits>
void pack_width(const int8_t* codes, size_t count, uint8_t* packed) {
  for (; count >= kChunk; count -= kChunk, codes += kChunk, packed += kChunk * kBits / 8) {
    pack_chunk<kBits>(codes, packed);
  }
  if (count == 0) return;
  int8_t last_codes[kChunk];
  uint8_t last_packed[kChunk];
  std::memset(last_codes, -(1 << (kBits - 1)), kChunk);
  std::memcpy(last_codes, codes, count);
  pack_chunk<kBits>(last_codes, last_packed);
  std::memcpy(packed, last_packed, packed_bytes(count, kBits));
}

template <int kBits>
void unpack_width(const uint8_t* packed, size_t count, int8_t* codes) {
  for (; count >= kChunk; count -= kChunk, codes += kChunk, packed += kChunk * kBits / 8) {
    unpack_chunk<kBits>(packed, codes);
  }
  if (count == 0) return;
  uint8_t last_packed[kChunk] = {};
  int8_t last_codes[kChunk];
  std::memcpy(last_packed, packed, packed_bytes(count, kBits));
  unpack_chunk<kBits>(last_packed, last_codes);
  std::memcpy(codes, last_codes, count);
}

void pack_codes(const int8_t* codes, size_t count, int bits, void* packed) {
  static constexpr decltype(&pack_width<2>) kByWidth[] = {
      pack_width<2>, pack_width<3>, pack_width<4>, pack_width<5>,
      pack_width<6>, pack_width<7>, pack_width<8>};
  kByWidth[bits - 2](codes, count, static_cast<uint8_t*>(packed));
}

void unpack_codes(const void* packed, size_t count, int bits, int8_t* codes) {
  static constexpr decltype(&unpack_width<2>) kByWidth[] = {
      unpack_width<2>, unpack_width<3>, unpack_width<4>, unpack_width<5>,
      unpack_width<6>, unpack_width<7>, unpack_width<8>};
  kByWidth[bits - 2](static_cast<const uint8_t*>(packed), count, codes);
}

// Calls step(tag, i) for whole vectors of 64-bit lanes, and for the rest a lane at a time.
template <class Step>
HWY_INLINE void each_word(size_t words, const Step& step) {
  size_t i = 0;
  for (; i + kLanes <= words; i += kLanes) step(D(), i);
  for (; i < words; ++i) step(hn::CappedTag<uint64_t, 1>(), i);
}

void pack_nibbles(const int8_t* codes, size_t count, void* packed) {
  each_word(count / 8, [&](auto d, size_t i) HWY_ATTR {
    auto x = hn::LoadU(d, reinterpret_cast<const uint64_t*>(codes) + i);
    x = (x | hn::ShiftRight<4>(x)) & hn::Set(d, 0x00FF00FF00FF00FF);
    x = (x | hn::ShiftRight<8>(x)) & hn::Set(d, 0x0000FFFF0000FFFF);
    const hn::Rebind<uint32_t, decltype(d)> halves;
    hn::StoreU(hn::TruncateTo(halves, x | hn::ShiftRight<16>(x)), halves,
               static_cast<uint32_t*>(packed) + i);
  });
}

void unpack_nibbles(const void* packed, size_t count, int8_t* codes) {
  each_word(count / 8, [&](auto d, size_t i) HWY_ATTR {
    const hn::Rebind<uint32_t, decltype(d)> halves;
    auto x = hn::PromoteTo(d, hn::LoadU(halves, static_cast<const uint32_t*>(packed) + i));
    x = (x | hn::ShiftLeft<16>(x)) & hn::Set(d, 0x0000FFFF0000FFFF);
    x = (x | hn::ShiftLeft<8>(x)) & hn::Set(d, 0x00FF00FF00FF00FF);
    x = (x | hn::ShiftLeft<4>(x)) & hn::Set(d, 0x0F0F0F0F0F0F0F0F);
    hn::StoreU(x, d, reinterpret_cast<uint64_t*>(codes) + i);
  });
}

}  // namespace bitpress::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitpress {

HWY_EXPORT(pack_codes);
HWY_EXPORT(unpack_codes);
HWY_EXPORT(pack_nibbles);
HWY_EXPORT(unpack_nibbles);

void pack_codes(const int8_t* codes, size_t count, int bits, void* packed) {
  HWY_DYNAMIC_DISPATCH(pack_codes)(codes, count, bits, packed);
}

void unpack_codes(const void* packed, size_t count, int bits, int8_t* codes) {
  HWY_DYNAMIC_DISPATCH(unpack_codes)(packed, count, bits, codes);
}

void pack_nibbles(const int8_t* codes, size_t count, void* packed) {
  HWY_DYNAMIC_DISPATCH(pack_nibbles)(codes, count, packed);
}

void unpack_nibbles(const void* packed, size_t count, int8_t* codes) {
  HWY_DYNAMIC_DISPATCH(unpack_nibbles)(packed, count, codes);
}

}  // namespace bitpress
#endif
