#include "codecs/awq_pack.h"

#include <random>
#include <vector>

#include "targets.h"

namespace bitpress {
namespace {

TEST(AwqPack, PutsEachCodeInItsNibbleAtAnyShape) {
  on_every_target([] {
    constexpr size_t kNibbleOfRow[] = {0, 4, 1, 5, 2, 6, 3, 7};
    std::mt19937 random(1);
    for (int trial = 0; trial < 200; ++trial) {
      const size_t rows = 8 * (1 + random() % 12);
      const size_t cols = 1 + random() % 70;
      const size_t codes_stride = cols + random() % 5;
      const size_t runs_stride = rows / 2 + 4 * (random() % 3);
      std::vector<int8_t> codes(rows * codes_stride, 99);  // the gaps must stay as they are
      std::vector<std::byte> expected(cols * runs_stride, std::byte{0xAB});
      for (size_t k = 0; k < cols; ++k) {
        std::fill_n(&expected[k * runs_stride], rows / 2, std::byte{0});
        for (size_t r = 0; r < rows; ++r) {
          const unsigned code = random() % 16;
          const size_t nibble = r / 8 * 8 + kNibbleOfRow[r % 8];
          codes[r * codes_stride + k] = static_cast<int8_t>(code - 8);
          expected[k * runs_stride + nibble / 2] |= static_cast<std::byte>(code << nibble % 2 * 4);
        }
      }

      std::vector<std::byte> runs(expected.size(), std::byte{0xAB});
      pack_awq(codes.data(), codes_stride, rows, cols, runs.data(), runs_stride);
      ASSERT_EQ(runs, expected) << rows << " by " << cols;

      const size_t wanted = rows - random() % 8;
      std::vector<int8_t> unpacked(codes.size(), 99);
      unpack_awq(expected.data(), runs_stride, wanted, cols, unpacked.data(), codes_stride);
      std::fill(codes.begin() + static_cast<ptrdiff_t>(wanted * codes_stride), codes.end(), 99);
      ASSERT_EQ(unpacked, codes) << wanted << " by " << cols;
    }
  });
}

}  // namespace
}  // namespace bitpress
