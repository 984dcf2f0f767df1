// No slice of logits is kept: one pass over the head finds each softmax's total, and a second the
// KL and its gradient.

#include "calibrate/backward.h"

#include <algorithm>
#include <cmath>

#include "calibrate/algebra.h"
#include "calibrate/block.h"

namespace bitpress {
namespace {

Linear dense_head(WeightStore& store, size_t slice) {
  const Model& model = store.model();
  Linear head = store.head(slice);
  const size_t first = slice * Model::kHeadSlice;
  make_dense(model.device(), head, first, std::min(Model::kHeadSlice, model.vocabulary() - first));
  head.scheme.reset();
  return head;
}

// Each token's chances within a slice, given the logarithms of the totals over all slices.
Tensor chances_of(Device& device, const Tensor& logits, std::span<const double> log_totals) {
  std::vector<double> own(logits.rows, -INFINITY);
  std::vector<float> shares = add_to_totals(device, logits, own);
  for (size_t t = 0; t < shares.size(); ++t) shares[t] = std::exp(own[t] - log_totals[t]);
  Tensor chances = device.copy_of(logits);
  device.run(chances.rows, kernels::Softmax{chances});
  device.run(chances.rows, kernels::Multiply{chances, chances, device.from_host(shares, 1)});
  return chances;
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

Divergence divergence(WeightStore& store, const Tensor& source_states, const Tensor& our_states) {
  const Model& model = store.model();
  Device& device = model.device();
  const size_t tokens = our_states.rows;
  Ops ops(device, Precision::Rough);
  const Var input(our_states, true);
  const Var normed = model.finish(ops, input);
  const Tensor theirs = model.finish(ops, source_states).value();
  std::vector<double> our_totals(tokens, -INFINITY);
  std::vector<double> their_totals = our_totals;
  for (size_t slice = 0; slice < model.head_slices(); ++slice) {
    const Linear head = dense_head(store, slice);
    add_to_totals(device, apply(ops, head, normed.value()).value(), our_totals);
    add_to_totals(device, apply(ops, head, theirs).value(), their_totals);
  }

  double kl = 0;
  for (size_t t = 0; t < tokens; ++t) kl += our_totals[t] - their_totals[t];
  Ops head_ops(device, Precision::Rough);
  const Var ours(normed.value(), true);
  for (size_t slice = 0; slice < model.head_slices(); ++slice) {
    const Linear head = dense_head(store, slice);
    const Var logits = apply(head_ops, head, ours);
    const Tensor lead = apply(head_ops, head, theirs).value();
    const Tensor wanted = chances_of(device, lead, their_totals);
    device.add_to(lead, logits.value(), -1);
    for (const float term : device.to_host(row_dots(device, wanted, lead))) kl += term;
    const Tensor slope = chances_of(device, logits.value(), our_totals);
    device.add_to(slope, wanted, -1);
    head_ops.backward(logits, slope);
  }
  ops.backward(normed, ours.take_gradient());
  return {kl, input.take_gradient()};
}

}  // namespace bitpress
