// The linear algebra and the grids under the calibrated methods.

#include <cmath>

#include "calibrate/algebra.h"
#include "calibrate/curvature.h"
#include "calibrate/grids.h"
#include "device/cpu/cpu_device.h"
#include "quant/cast.h"
#include "targets.h"
#include "tensors.h"

namespace bitpress {
namespace {

Tensor gram_of(Device& device, const Tensor& x) {
  Tensor gram = device.allocate(x.cols, x.cols);
  device.multiply({gram, transposed(x), x});
  return gram;
}

TEST(Cholesky, SolvesSystemsOfAnySize) {
  on_every_target([] {
    const std::unique_ptr<Device> device = cpu::make_device(2);
    std::mt19937 random(1);
    for (const size_t n : {1, 7, 64, 65, 200}) {
      const Tensor gram = gram_of(*device, random_tensor(*device, 3 * n + 5, n, random));
      const Tensor expected = random_tensor(*device, n, 131, random);
      const Tensor x = device->like(expected);
      device->multiply({x, gram, expected});
      ASSERT_TRUE(factor_in_place(*device, gram));
      solve_in_place(*device, gram, x);
      for (size_t i = 0; i < x.size(); ++i) ASSERT_NEAR(x.data[i], expected.data[i], 1e-3) << n;
    }
  });
}

TEST(Cholesky, RefusesASingularMatrix) {
  const std::unique_ptr<Device> device = cpu::make_device(1);
  std::mt19937 random(2);
  EXPECT_FALSE(factor_in_place(*device, gram_of(*device, random_tensor(*device, 70, 90, random))));
}

TEST(Curvature, DampsAMatrixThatIsSlightlyIndefinite) {
  const std::unique_ptr<Device> device = cpu::make_device(1);
  const auto works = [&](float link) {
    const Site site{.tokens = 1 << 20,
                    .gram = device->from_host(std::vector<float>{1, link, link, 1}, 2)};
    return Curvature::of(*device, site, Curvature::Order::ByEnergy).has_value();
  };
  EXPECT_TRUE(works(2));
  EXPECT_FALSE(works(100));
}

TEST(Grid, ScalesAreThoseThatTheFormatStores) {
  std::mt19937 random(3);
  for (const DType dtype : {DType::F16, DType::BF16, DType::F32}) {
    Layer layer;
    layer.scheme = {.scale_dtype = dtype};
    for (int trial = 0; trial < 5000; ++trial) {
      const float scale = std::exp(std::uniform_real_distribution<float>(-11, 10)(random)) *
                          (trial % 2 == 0 ? 1 : -1);
      std::array<float, 2> stored{};
      narrow(&scale, dtype, stored.data(), 1);
      widen(stored.data(), dtype, &stored[1], 1);
      ASSERT_EQ(grid_of(layer).storable(scale), stored[1]) << scale;
    }
  }
}

}  // namespace
}  // namespace bitpress
