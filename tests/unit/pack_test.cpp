#include "codecs/pack.h"

#include <random>
#include <vector>

#include "targets.h"

namespace bitpress {
namespace {

std::vector<uint8_t> pack_bit_by_bit(const std::vector<int8_t>& codes, int bits) {
  std::vector<uint8_t> bytes((codes.size() * bits + 31) / 32 * 4);
  for (size_t at = 0; at < codes.size() * bits; ++at) {
    const int unsigned_code = codes[at / bits] + (1 << (bits - 1));
    bytes[at / 8] |= ((unsigned_code >> (at % bits)) & 1) << (at % 8);
  }
  return bytes;
}

TEST(Pack, GivesTheWordThatCompressedTensorsGives) {
  const std::vector<int8_t> codes{-8, -7, -1, 0, 1, 2, 6, 7};
  uint32_t word = 0;
  pack_codes(codes.data(), codes.size(), 4, &word);
  EXPECT_EQ(word, 0xFEA98710);
}

TEST(Pack, IsOneBitStreamAtEveryWidthAndLength) {
  on_every_target([] {
    std::mt19937 random(1);
    for (int trial = 0; trial < 700; ++trial) {
      const int bits = 2 + trial % 7;
      std::vector<int8_t> codes(1 + random() % 900);
      for (int8_t& code : codes)
        code = static_cast<int8_t>(random() % (1 << bits) - (1 << (bits - 1)));
      std::vector<uint8_t> expected = pack_bit_by_bit(codes, bits);
      expected.resize(expected.size() + 8, 0xAB);  // must stay as it is

      std::vector<uint8_t> packed(expected.size(), 0xAB);
      pack_codes(codes.data(), codes.size(), bits, packed.data());
      ASSERT_EQ(packed, expected) << bits << " bits, " << codes.size() << " codes";

      std::vector<int8_t> unpacked(codes.size());
      unpack_codes(expected.data(), codes.size(), bits, unpacked.data());
      ASSERT_EQ(unpacked, codes) << bits << " bits";
    }
  });
}

}  // namespace
}  // namespace bitpress
