// With m the mean of the head's rows by a model's chances, h its input and Z its softmax's total,
// KL = m (h - h') - log Z + log Z', and the gradient for h' is m' - m. No logit need be kept.

#include "calibrate/backward.h"

#include <algorithm>
#include <cmath>

#include "calibrate/algebra.h"
#include "calibrate/block.h"

namespace bitpress {
namespace {

struct HeadMeans {
  Tensor rows;
  std::vector<double> log_totals;
};

HeadMeans head_means(const Model& model, const Tensor& normed) {
  Device& device = model.device();
  Ops ops(device, Precision::Fast);
  HeadMeans means{device.filled(normed.rows, normed.cols),
                  std::vector<double>(normed.rows, -INFINITY)};
  for (size_t slice = 0; slice < model.head_slices(); ++slice) {
    Linear head = model.head(slice);
    const size_t first = slice * Model::kHeadSlice;
    make_dense(device, head, first, std::min(Model::kHeadSlice, model.vocabulary() - first));
    const Tensor chances = ops.linear(normed, head.weight, head.bias).value();
    const std::vector<float> shares = add_to_totals(device, chances, means.log_totals);
    device.run(chances.rows, kernels::Softmax{chances});

    const Tensor change = device.like(normed);  // towards the slice's own mean
    device.multiply({change, chances, head.weight.value(), false, 1, Precision::Fast});
    device.add_to(change, means.rows, -1);
    device.run(change.rows, kernels::Multiply{change, change, device.from_host(shares, 1)});
    device.add_to(means.rows, change);
  }
  return means;
}

}  // namespace

std::vector<float> add_to_totals(Device& device, const Floats& logits,
                                 std::span<double> log_totals) {
  using Summary = kernels::SummarizeLogits;
  const Indexes no_targets = device.from_host(std::vector<int32_t>(logits.rows));
  const Tensor fields = device.allocate(logits.rows, Summary::kFields);
  device.run(logits.rows, Summary{fields, logits, {}, no_targets.data(), 0});
  const std::vector<float> sums = device.to_host(fields);
  std::vector<float> shares(logits.rows);
  for (size_t t = 0; t < logits.rows; ++t) {
    const float* sum = &sums[t * Summary::kFields];
    const double log_mass = sum[Summary::kTop] + std::log(sum[Summary::kMass]);
    const double top = std::max(log_totals[t], log_mass);
    log_totals[t] = top + std::log(std::exp(log_totals[t] - top) + std::exp(log_mass - top));
    shares[t] = static_cast<float>(std::exp(log_mass - log_totals[t]));
  }
  return shares;
}

Divergence divergence(const Model& model, const Tensor& source_states, const Tensor& our_states) {
  Device& device = model.device();
  const size_t tokens = our_states.rows;
  Ops ops(device, Precision::Fast);
  const Var input(our_states, true);
  const Var normed = model.finish(ops, input);
  const Tensor both = device.allocate(2 * tokens, our_states.cols);
  const Floats gap = both.row_range(0, tokens);
  device.copy(model.finish(ops, source_states).value(), gap);
  device.copy(normed.value(), both.row_range(tokens, tokens));
  const HeadMeans means = head_means(model, both);
  const Floats source_means = means.rows.row_range(0, tokens);

  device.add_to(gap, normed.value(), -1);
  const std::vector<float> leads = device.to_host(row_dots(device, source_means, gap));
  double kl = 0;
  for (size_t t = 0; t < tokens; ++t)
    kl += leads[t] - means.log_totals[t] + means.log_totals[tokens + t];

  const Tensor slope = device.copy_of(means.rows.row_range(tokens, tokens));
  device.add_to(slope, source_means, -1);
  ops.backward(normed, slope);
  return {kl, input.take_gradient()};
}

}  // namespace bitpress
