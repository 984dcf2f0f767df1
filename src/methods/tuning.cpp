#include "methods/tuning.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "calibrate/algebra.h"

namespace bitpress {

float adam_rate(int step, double rate) {
  const auto filled = [&](float decay) { return 1 - std::pow(decay, step); };
  return static_cast<float>(rate * std::sqrt(filled(kernels::Adam::kSquareDecay)) /
                            filled(kernels::Adam::kMeanDecay));
}

Shuffler::Shuffler(size_t sequences, size_t batch, uint64_t seed)
    : order_(sequences), batch_(std::min(batch, sequences)), taken_(sequences), random_(seed) {
  std::iota(order_.begin(), order_.end(), 0);
}

std::span<const size_t> Shuffler::next() {
  if (taken_ + batch_ > order_.size()) {
    random_.shuffle(order_);
    taken_ = 0;
  }
  return std::span(order_).subspan(std::exchange(taken_, taken_ + batch_), batch_);
}

double run_loss(Block& block, std::span<const size_t> sequences, const Tensor& metric) {
  Device& device = block.device();
  Ops ops(device, Precision::Rough);
  const Var output = block.run(block.ours, ops, sequences);
  const Tensor gap = block.wanted.get(sequences);
  std::vector<float> shares(gap.rows, 1);
  if (metric) {
    shares = device.to_host(row_dots(device, gap, gap));
    for (float& share : shares) share = 1 / std::max(share, 1e-12F);
  }
  const size_t length = block.wanted.shape().length;
  for (size_t last = length - 1; last < shares.size(); last += length) shares[last] = 0;

  device.run(gap.rows, kernels::Combine{gap, output.value(), gap, 1, -1});
  const Tensor slope = metric ? ops.linear(gap, metric).value() : gap;
  const std::vector<float> losses = device.to_host(row_dots(device, gap, slope));
  const double loss = std::inner_product(shares.begin(), shares.end(), losses.begin(), 0.0);
  if (output.wants_gradient()) {
    device.run(gap.rows, kernels::Multiply{slope, slope, device.from_host(shares, 1)});
    ops.backward(output, slope);
  }
  return loss;
}

}  // namespace bitpress
