#include "calibrate/tuning.h"

#include <algorithm>
#include <numeric>

namespace bitpress {

Shuffler::Shuffler(size_t sequences, size_t batch, uint64_t seed)
    : order_(sequences), batch_(std::min(batch, sequences)), taken_(sequences), random_(seed) {
  std::iota(order_.begin(), order_.end(), 0);
}

std::span<const size_t> Shuffler::next() {
  if (taken_ + batch_ > order_.size()) {
    for (size_t i = order_.size(); i > 1; --i) std::swap(order_[i - 1], order_[random_.below(i)]);
    taken_ = 0;
  }
  return std::span(order_).subspan(std::exchange(taken_, taken_ + batch_), batch_);
}

double run_loss(Block& block, std::span<const size_t> sequences, BlockLoss kind) {
  Device& device = block.device();
  const auto row_squares = [&](const Tensor& x) {
    const Tensor squares = device.allocate(x.rows, 1);
    device.run(x.rows, kernels::RowDots{squares, x, x});
    return device.to_host(squares);
  };
  Ops ops(device, Precision::Fast);
  const Var output = block.run(block.ours, ops, sequences);
  const Tensor gap = block.wanted.get(sequences);
  std::vector<float> shares(gap.rows, 1);
  if (kind == BlockLoss::Relative) {
    shares = row_squares(gap);
    for (float& share : shares) share = 1 / std::max(share, 1e-12F);
  }
  const size_t length = block.wanted.shape().length;
  for (size_t last = length - 1; last < shares.size(); last += length) shares[last] = 0;

  device.run(gap.rows, kernels::Combine{gap, output.value(), gap, 1, -1});
  const double loss =
      std::inner_product(shares.begin(), shares.end(), row_squares(gap).begin(), 0.0);
  if (output.wants_gradient()) {
    device.run(gap.rows, kernels::Multiply{gap, gap, device.from_host(shares, 1)});
    ops.backward(output, gap);
  }
  return loss;
}

}  // namespace bitpress
