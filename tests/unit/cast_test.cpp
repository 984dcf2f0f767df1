#include "codecs/cast.h"

#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "targets.h"

namespace bitpress {
namespace {

struct SmallFloat {
  DType dtype;
  int mantissa;
  int bias;
  uint32_t largest_code;

  // By the definition of a binary float.
  float value(uint32_t code) const {
    const int exponent = static_cast<int>(code >> mantissa);
    const uint32_t fraction = code & ((1U << mantissa) - 1);
    return std::ldexp(static_cast<float>(fraction + (exponent > 0 ? 1U << mantissa : 0)),
                      std::max(exponent, 1) - bias - mantissa);
  }

  uint32_t code(float number) const {
    uint32_t result = 0;
    narrow(&number, dtype, &result, 1);
    return result;
  }
};

constexpr SmallFloat kTypes[] = {
    {DType::F16, 10, 15, 0x7BFF}, {DType::BF16, 7, 127, 0x7F7F}, {DType::F8E4M3, 3, 7, 0x7E}};

TEST(Cast, EveryCodeWidensExactlyAndMidpointsGoToTheEvenOne) {
  on_every_target([] {
    for (const SmallFloat& type : kTypes) {
      const uint32_t sign = 1U << (dtype_bits(type.dtype) - 1);
      for (uint32_t code = 0; code < type.largest_code; ++code) {
        float widened = 0;
        widen(&code, type.dtype, &widened, 1);
        ASSERT_EQ(widened, type.value(code)) << code;
        ASSERT_EQ(type.code(-widened), code | sign);
        const float middle = widened + (type.value(code + 1) - widened) / 2;
        ASSERT_EQ(type.code(middle), code + code % 2);
        ASSERT_EQ(type.code(std::nextafter(middle, 0.0F)), code);
        ASSERT_EQ(type.code(std::nextafter(middle, INFINITY)), code + 1);
      }
    }
  });
}

TEST(Cast, LargeAndSpecialValuesKeepTheirMeaning) {
  on_every_target([] {
    EXPECT_EQ(kTypes[0].code(65519), 0x7BFF);
    EXPECT_EQ(kTypes[0].code(65520), 0x7C00);
    EXPECT_EQ(kTypes[2].code(1e9), 0x7E);
    for (const auto& [dtype, code] :
         {std::pair{DType::F16, 0x7E00}, {DType::F16, 0xFC00}, {DType::F8E4M3, 0x7F}}) {
      std::vector<float> values(37, 1);
      widen(&code, dtype, &values[code % 37], 1);
      EXPECT_FALSE(std::isfinite(max_magnitude(values.data(), values.size())));
    }
  });
}

TEST(Cast, TransposesAnyShape) {
  on_every_target([] {
    std::mt19937 random(2);
    for (int trial = 0; trial < 50; ++trial) {
      const size_t rows = 1 + random() % 70;
      const size_t cols = 1 + random() % 70;
      std::vector<uint32_t> matrix(rows * cols);
      std::iota(matrix.begin(), matrix.end(), 0);
      std::vector<uint32_t> transposed(matrix.size());
      transpose_words(matrix.data(), cols * 4, transposed.data(), rows * 4, rows, cols);
      for (size_t i = 0; i < matrix.size(); ++i)
        ASSERT_EQ(transposed[i % cols * rows + i / cols], i);
    }
  });
}

}  // namespace
}  // namespace bitpress
