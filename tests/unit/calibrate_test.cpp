// The linear algebra and the grids under the calibrated methods.

#include <cmath>
#include <numeric>

#include "calibrate/algebra.h"
#include "calibrate/codes.h"
#include "codecs/cast.h"
#include "devices.h"
#include "methods/hessian.h"

namespace bitpress {
namespace {

class Cholesky : public OnEachDevice {};
BITPRESS_ON_EACH_DEVICE(Cholesky);

Tensor gram_of(Device& device, const Tensor& x) {
  Tensor gram = device.allocate(x.cols, x.cols);
  device.multiply({gram, transposed(x), x});
  return gram;
}

TEST_P(Cholesky, SolvesSystemsOfAnySize) {
  in_every_way([&] {
    for (const size_t n : {1, 7, 64, 65, 200}) {
      const Tensor gram = gram_of(*device, any(3 * n + 5, n));
      const Tensor expected = any(n, 131);
      const Tensor x = device->like(expected);
      device->multiply({x, gram, expected});
      ASSERT_TRUE(factor_in_place(*device, gram));
      solve_in_place(*device, gram, x);
      const OnHost got(*device, x), wanted(*device, expected);
      for (size_t i = 0; i < x.size(); ++i) ASSERT_NEAR(got.data[i], wanted.data[i], 1e-3) << n;
    }
  });
}

TEST_P(Cholesky, RefusesASingularMatrix) {
  EXPECT_FALSE(factor_in_place(*device, gram_of(*device, any(70, 90))));
}

TEST_P(Cholesky, HessianDampsAMatrixThatIsSlightlyIndefinite) {
  const auto works = [&](float link) {
    InputStatistics site{.tokens = 1 << 20,
                         .gram = device->from_host(std::vector<float>{1, link, link, 1}, 2)};
    return Hessian::of(*device, site, Hessian::Order::ByEnergy, {}).has_value();
  };
  EXPECT_TRUE(works(2));
  EXPECT_FALSE(works(100));
}

TEST_P(Cholesky, SolvesALargeSystemToFourDigits) {
  const size_t n = 530;  // whose largest products are rounded
  const Tensor gram = gram_of(*device, any(3 * n, n));
  const Tensor expected = any(n, 8);
  const Tensor x = device->like(expected);
  device->multiply({x, gram, expected});
  ASSERT_TRUE(factor_in_place(*device, gram));
  solve_in_place(*device, gram, x);
  const OnHost got(*device, x), wanted(*device, expected);
  for (size_t i = 0; i < x.size(); ++i) ASSERT_NEAR(got.data[i], wanted.data[i], 2e-3);
}

TEST_P(Cholesky, AHugeTokenDoesNotMakeTheHessian) {
  const Tensor x = any(512, 16);
  const auto trace = [&] {
    InputStatistics statistics;
    statistics.add(*device, x, Statistics::Gram);
    const std::vector<float> energies = device->to_host(diagonal_of(statistics.gram));
    return std::accumulate(energies.begin(), energies.end(), 0.0);
  };
  const double before = trace();
  device->add_to(x.row_range(0, 1), x.row_range(0, 1), 1e4);
  EXPECT_NEAR(trace(), before, 0.2 * before);
}

TEST(Grid, ScalesAreThoseThatTheFormatStores) {
  std::mt19937 random(3);
  for (const DType dtype : {DType::F16, DType::BF16, DType::F32}) {
    for (int trial = 0; trial < 5000; ++trial) {
      const float scale = std::exp(std::uniform_real_distribution<float>(-11, 10)(random)) *
                          (trial % 2 == 0 ? 1 : -1);
      std::array<float, 2> stored{};
      narrow(&scale, dtype, stored.data(), 1);
      widen(stored.data(), dtype, &stored[1], 1);
      ASSERT_EQ(scalar::storable(ScaleType::of(dtype), scale), stored[1]) << scale;
    }
  }
}

}  // namespace
}  // namespace bitpress
