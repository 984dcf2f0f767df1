// The device's products and kernels against plain loops in double precision.

#include <cmath>

#include "device/cpu/cpu_device.h"
#include "targets.h"
#include "tensors.h"

namespace bitpress {
namespace {

double element(const Factor& factor, size_t row, size_t col) {
  return factor.transposed ? factor.matrix[col][row] : factor.matrix[row][col];
}

void check_product(Device& device, size_t m, size_t k, size_t n, std::mt19937& random) {
  const auto coin = [&] { return random() % 2 == 0; };
  const bool flip_a = coin();
  const bool flip_b = coin();
  const Tensor a = random_tensor(device, flip_a ? k : m, (flip_a ? m : k) + 3, random);
  const Tensor b = random_tensor(device, flip_b ? n : k, flip_b ? k : n, random);
  const Tensor before = random_tensor(device, m, n + 1, random);
  const Tensor out = device.copy_of(before);
  const Product p{out.col_range(0, n),
                  {a.col_range(3, a.cols - 3), flip_a},
                  {b, flip_b},
                  coin(),
                  0.5F,
                  coin() ? Precision::Fast : Precision::Exact};
  device.multiply(p);
  const double tolerance = (p.precision == Precision::Fast ? 1e-3 : 1e-5) * std::sqrt(k + 4.0);
  for (size_t r = 0; r < m; ++r) {
    ASSERT_EQ(out[r][n], before[r][n]) << "wrote past the row";
    for (size_t c = 0; c < n; ++c) {
      double sum = 0;
      for (size_t i = 0; i < k; ++i) sum += element(p.a, r, i) * element(p.b, i, c);
      ASSERT_NEAR(out[r][c], sum / 2 + (p.add ? before[r][c] : 0), tolerance)
          << m << "x" << k << "x" << n;
    }
  }
}

TEST(Device, ProductsOfAnyShape) {
  on_every_target([] {
    const std::unique_ptr<Device> device = cpu::make_device(3);
    std::mt19937 random(1);
    for (int trial = 0; trial < 60; ++trial) {
      const auto size = [&](size_t most) { return 1 + random() % (random() % 3 == 0 ? 3 : most); };
      check_product(*device, size(150), size(700), size(150), random);
    }
  });
}

TEST(Device, ProductsDoNotDependOnThreads) {
  std::vector<std::vector<float>> results;
  for (const size_t threads : {1, 5}) {
    const std::unique_ptr<Device> device = cpu::make_device(threads);
    std::mt19937 random(2);
    const Tensor a = random_tensor(*device, 300, 700, random);
    const Tensor out = device->allocate(300, 300);
    device->multiply({out, a, transposed(a), false, 1, Precision::Fast});
    results.push_back(device->to_host(out));
  }
  EXPECT_EQ(results[0], results[1]);
}

double attended(const Attention& how, size_t row, size_t col) {
  const size_t head = col / how.head_size;
  const size_t key_at = head / (how.q.cols / how.k.cols) * how.head_size;
  double total = 0;
  double sum = 0;
  for (size_t back = 0; back <= row % how.length && back < how.window; ++back) {
    double score = 0;
    for (size_t i = 0; i < how.head_size; ++i)
      score += how.q[row][head * how.head_size + i] * how.k[row - back][key_at + i];
    total += std::exp(score * how.scale);
    sum += std::exp(score * how.scale) * how.v[row - back][key_at + col % how.head_size];
  }
  return sum / total;
}

TEST(Device, AttentionWithSharedHeadsAndWindows) {
  on_every_target([] {
    const std::unique_ptr<Device> device = cpu::make_device(2);
    std::mt19937 random(3);
    for (const size_t window : {size_t{1}, size_t{70}, SIZE_MAX}) {
      const Tensor q = random_tensor(*device, 2 * 140, 4 * 6, random);
      const Tensor k = random_tensor(*device, q.rows, 2 * 6, random);
      const Tensor v = random_tensor(*device, q.rows, 2 * 6, random);
      const Attention how{q, k, v, 140, 0, 6, window, 0.4F};
      const Tensor out = device->like(q);
      device->attend(how, out);
      for (size_t i = 0; i < out.size(); i += 7)
        ASSERT_NEAR(out.data[i], attended(how, i / out.cols, i % out.cols), 1e-5);
    }
  });
}

TEST(Kernels, Exponential) {
  for (int i = -8000; i <= 8000; ++i) {
    const float x = static_cast<float>(i) / 100.3F;
    ASSERT_NEAR(kernels::exponential(x) / std::exp(double{x}), 1, 3e-7) << x;
  }
  EXPECT_EQ(kernels::exponential(-INFINITY), 0);
}

}  // namespace
}  // namespace bitpress
