// Every op's gradient against central differences.

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "devices.h"
#include "nn/ops.h"

namespace bitpress {
namespace {

using Vars = std::vector<Var>;

class Gradient : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (device) ops = std::make_unique<Ops>(*device);
  }

  double dot(const Tensor& a, const Tensor& b) const {
    const std::vector<float> left = device->to_host(a);
    return std::inner_product(left.begin(), left.end(), device->to_host(b).begin(), 0.0);
  }

  // Compares the slope of a random projection of the result, along random directions of each input.
  void check(const std::vector<Tensor>& inputs, const std::function<Var(const Vars&)>& op) {
    Vars vars;
    for (const Tensor& input : inputs) vars.emplace_back(input, true);
    const Var result = op(vars);
    const Tensor projection = any(result.rows(), result.cols());
    ops->backward(result, device->copy_of(projection));
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor gradient = vars[i].take_gradient();
      ASSERT_TRUE(gradient) << "input " << i;
      for (int trial = 0; trial < 3; ++trial) {
        const Tensor direction = any(gradient.rows, gradient.cols);
        const auto moved = [&](float step) {
          Vars others(inputs.begin(), inputs.end());
          others[i] = device->copy_of(inputs[i]);
          device->add_to(others[i].value(), direction, step);
          return dot(op(others).value(), projection);
        };
        EXPECT_NEAR((moved(kStep) - moved(-kStep)) / (2 * kStep), dot(gradient, direction),
                    2e-3 * std::sqrt(dot(gradient, gradient)))
            << "input " << i;
      }
    }
  }

  static constexpr float kStep = 2e-3F;
  std::unique_ptr<Ops> ops;
};
BITPRESS_ON_EACH_DEVICE(Gradient);

TEST_P(Gradient, Linear) {
  const Tensor bias = any(1, 9);
  check({any(40, 21), any(9, 21)}, [&](const Vars& v) { return ops->linear(v[0], v[1], bias); });
}

TEST_P(Gradient, SumsAndAValueUsedTwice) {
  check({any(5, 7), any(5, 7), any(5, 1)},
        [&](const Vars& v) { return ops->add(ops->scale_rows(ops->add(v[0], v[1]), v[2]), v[0]); });
}

TEST_P(Gradient, Activations) {
  for (const Activation f : {Activation::silu(), Activation::gelu_tanh(), Activation::logistic()}) {
    check({any(5, 19)}, [&](const Vars& v) { return ops->activate(f, v[0]); });
    check({any(5, 19), any(5, 19)}, [&](const Vars& v) { return ops->activate(f, v[0], v[1]); });
  }
}

TEST_P(Gradient, Curves) {
  using enum Curve::Kind;
  for (const Curve f : {Curve::soft_cap(1.5F), Curve{Gelu}, Curve{SquaredRelu}})
    check({any(5, 19)}, [&](const Vars& v) { return ops->apply(f, v[0]); });
  check({device->filled(5, 19, 2)}, [&](const Vars& v) { return ops->apply({Reciprocal}, v[0]); });
  const Tensor off_the_corners = device->from_host(std::vector<float>{-2, -0.5, 0.5, 2}, 4);
  check({off_the_corners}, [&](const Vars& v) { return ops->apply(Curve::clamp(-1, 1, 1), v[0]); });
}

TEST_P(Gradient, ConstantFactorsAndJoins) {
  const Tensor factors = any(1, 10);
  check({any(5, 7), any(5, 3)}, [&](const Vars& v) {
    return ops->multiply(ops->join({ops->scale(v[0], 0.3F), v[1]}), factors);
  });
}

TEST_P(Gradient, Norms) {
  const Tensor gain = any(1, 10);
  for (const bool centered : {false, true})
    check({any(4, 30)}, [&](const Vars& v) {
      return ops->normalize(v[0], gain, gain, {1e-5F, centered});
    });
}

TEST_P(Gradient, Softmax) {
  check({any(6, 11)}, [&](const Vars& v) { return ops->softmax(v[0]); });
}

TEST_P(Gradient, Rearrangements) {
  const Indexes rows = device->from_host(std::vector<int32_t>{4, 0, 2});
  check({any(3, 12)}, [&](const Vars& v) {
    const Var part = ops->gather(ops->columns(ops->reshape(v[0], 6), 1, 4), rows);
    return ops->scatter(std::vector<Ops::Share>{{part, rows}, {ops->softmax(part), rows}}, 5, 4);
  });
}

TEST_P(Gradient, RoundingPassesItStraightThrough) {
  const Var x(any(3, 8), true);
  const Tensor upstream = any(3, 8);
  ops->backward(ops->round_activations(x, 8, true), upstream);
  EXPECT_EQ(device->to_host(x.take_gradient()), device->to_host(upstream));
}

TEST_P(Gradient, Rotation) {
  const Tensor table = any(5, 4);
  for (const bool interleaved : {false, true})
    check({any(10, 12)}, [&](const Vars& v) { return ops->rotate(v[0], table, 6, interleaved); });
}

TEST_P(Gradient, Attention) {
  for (const size_t window : {size_t{5}, SIZE_MAX}) {
    const Attention how{.length = 70, .head_size = 4, .window = window, .scale = 0.5F};
    check({any(140, 16), any(140, 8), any(140, 8)},
          [&](const Vars& v) { return ops->attend(v[0], v[1], v[2], how); });
  }
}

TEST_P(Gradient, AttentionInChunksWithACapAndSinks) {
  const Tensor sinks = any(1, 4);
  const Attention how{
      .length = 70, .head_size = 4, .window = 20, .chunked = true, .cap = 2, .sinks = sinks};
  check({any(70, 16), any(70, 8), any(70, 8)},
        [&](const Vars& v) { return ops->attend(v[0], v[1], v[2], how); });
}

TEST_P(Gradient, Convolution) {
  const Tensor taps = any(4, 9);
  check({any(12, 9)}, [&](const Vars& v) { return ops->convolve(v[0], taps, {}, 6); });
}

TEST_P(Gradient, GatedDeltaRule) {
  const Tensor log_rate = device->filled(1, 4, -1.5F);
  const Tensor bias = any(1, 4);
  const Tensor gain = device->filled(1, 5, 0.4F);
  check({any(18, 10), any(18, 10), any(18, 12), any(18, 4), any(18, 4)}, [&](const Vars& v) {
    return ops->delta_rule({v[0], ops->normalize(v[1], gain, {}, {}), v[2], v[3], v[4], log_rate,
                            bias, device->filled(2 * 4 * 5, 3), 9, 2});
  });
}

}  // namespace
}  // namespace bitpress
