#include "calibrate/backward.h"

#include <unistd.h>

#include <array>
#include <cmath>
#include <deque>

#include "base/error.h"
#include "base/run.h"
#include "calibrate/block.h"
#include "engine/generator.h"

namespace bitpress {
namespace {

// For each row, by slices of the head: a slice replaces a draw with its share of the chances so
// far.
std::array<std::vector<int32_t>, 2> draw_two_tokens(const Model& model, Ops& ops,
                                                    const Tensor& normed, Random random) {
  Device& device = model.device();
  const std::vector<int32_t> zeros(normed.rows);
  std::array drawn{zeros, zeros};
  std::vector<double> log_totals(normed.rows, -INFINITY);
  for (size_t slice = 0; slice < model.head_slices(); ++slice) {
    const Tensor logits = apply(ops, model.head(slice), normed).value();
    const std::vector<float> shares = add_to_totals(device, logits, log_totals);
    for (size_t t = 0; t < logits.rows; ++t) {
      for (std::vector<int32_t>& tokens : drawn) {
        if (random.uniform() >= shares[t]) continue;
        const int32_t column =
            draw_tokens(model, device.copy_of(logits.row_range(t, 1)), 1, {&random, 1})[0];
        tokens[t] = static_cast<int32_t>(slice * Model::kHeadSlice) + column;
      }
    }
  }
  return drawn;
}

// The difference of two drawn tokens' rows of the head has the covariance of the true gradient, but
// for a factor, and needs no product with the whole softmax.
Tensor head_gradient(const Model& model, const Tensor& states, uint64_t seed) {
  Device& device = model.device();
  Ops ops(device, Precision::Fast);
  const Var input(states, true);
  const Var normed = model.finish(ops, input);
  const std::array<std::vector<int32_t>, 2> drawn =
      draw_two_tokens(model, ops, normed.value(), Random(seed));
  const Tensor difference = model.head_rows(drawn[0]);
  device.add_to(difference, model.head_rows(drawn[1]), -1);
  ops.backward(normed, difference);
  return input.take_gradient();
}

}  // namespace

HiddenStates::Shape measured_part(HiddenStates::Shape shape) {
  constexpr size_t kMostTokens = 16384;
  shape.sequences = std::min(shape.sequences, ceil_div(kMostTokens, shape.length));
  shape.resident = false;
  return shape;
}

uint64_t backward_disk_bytes(const Model& model, const HiddenStates::Shape& shape) {
  return (model.blocks() + 1) * measured_part(shape).sequences * shape.sequence_bytes();
}

void StepBack::each_batch(Ops& ops, const std::function<Var(const Batch&, const Var&)>& run,
                          const std::function<void()>& after) const {
  for (const std::vector<size_t>& batch : batches_of(inputs.shape())) {
    on_batch();
    const Var input(inputs.get(batch), true);
    ops.backward(run({batch.size(), inputs.shape().length}, input), gradients.get(batch));
    gradients.put(batch[0], input.take_gradient());
    if (after) after();
  }
}

void forward_and_back(const Model& model, const CalibrationSet& sample, const fs::path& folder,
                      uint64_t seed, const RunOptions& run,
                      const std::function<void(const StepBack&)>& step_back) {
  Device& device = model.device();
  const HiddenStates::Shape shape = measured_part(sample.shape());
  std::deque<HiddenStates> states;
  const auto add_states = [&]() -> HiddenStates& {
    const fs::path path = folder / fmt::format("states-{}-{}.f32", getpid(), fmt::ptr(&states));
    states.emplace_back(device, path, shape, true);
    fs::remove(path);
    return states.back();
  };
  sample.embed(add_states());
  Meter meter(run, "weighing layers", 3 * model.blocks(), "passes");
  Ops ops(device, Precision::Fast);
  for (size_t block = 0; block < model.blocks(); ++block) {
    HiddenStates& outputs = add_states();
    Weights weights = dense_weights(model, block);
    for (const std::vector<size_t>& batch : batches_of(shape)) {
      const Var x = model.run_block(block, {ops, weights, {batch.size(), shape.length}},
                                    states[block].get(batch));
      outputs.put(batch[0], checked_states(model, block, x.value()));
      meter.advance(0);
    }
    meter.advance(1);
  }
  HiddenStates& gradients = states.back();  // they replace the last states
  for (const std::vector<size_t>& batch : batches_of(shape)) {
    gradients.put(batch[0],
                  head_gradient(model, gradients.get(batch), derive_seed(seed, batch[0])));
    meter.advance(0);
  }
  for (size_t block = model.blocks(); block-- > 0;) {
    step_back({block, states[block], gradients, [&] { meter.advance(0); }});
    states[block].file().truncate(0);
    meter.advance(2);
  }
}

}  // namespace bitpress
