#include "calibrate/block.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "codecs/cast.h"
#include "stream/worker.h"

namespace bitpress {

std::vector<std::vector<size_t>> batches_of(const HiddenStates::Shape& shape) {
  constexpr size_t kTokens = 1024;
  const size_t size = std::max<size_t>(kTokens / shape.length, 1);
  std::vector<std::vector<size_t>> batches(ceil_div(shape.sequences, size));
  for (size_t i = 0; i < shape.sequences; ++i) batches[i / size].push_back(i);
  return batches;
}

void make_dense(Device& device, Linear& linear, size_t first_row, size_t rows) {
  if (linear.lifted.size() != 0 || linear.sparse)
    linear.weight = load_rows(device, *linear.matrix, first_row, rows);
  linear.lifted = {};
  linear.sparse = {};
}

Weights dense_weights(const Model& model, size_t block,
                      const std::map<std::string, Var>& replaced) {
  Weights weights = model.weights(block);
  for (const auto& [module, weight] : replaced) weights.replace(module, weight);
  for (const auto& [module, outline] : model.outline(block).linears()) {
    const Layer& layer = outline.matrix->layer;
    make_dense(model.device(), weights.linear(module, layer.rows, layer.cols), 0, layer.rows);
  }
  return weights;
}

float largest_in(Device& device, const Tensor& x) {
  const std::vector<float> values = device.to_host(x);
  return max_magnitude(values.data(), values.size());
}

const Tensor& checked_states(const Model& model, size_t block, const Tensor& states) {
  if (largest_in(model.device(), states) < 1e16F)
    return states;  // their squares must be finite too
  fail_tensor(model.source().checkpoint().location().folder(), model.outline(block).prefix() + "*",
              "gives a NaN or an infinity on the calibration text; `bitpress verify` finds weights "
              "that are not finite");
}

Block::Block(const Model& model, size_t index, const BlockJobs& jobs,
             const HiddenStates& source_inputs, const HiddenStates& our_inputs,
             const HiddenStates& wanted)
    : model(model),
      index(index),
      source{source_inputs, dense_weights(model, index)},
      ours{our_inputs, source.weights},
      wanted(wanted) {
  for (const auto& [module, job] : jobs) {
    const Tensor& weight = source.weights.linears().at(module).weight.value();
    const std::vector<float> values = device().to_host(weight);
    if (!std::isfinite(max_magnitude(values.data(), values.size()))) fail_not_finite(*job);
    targets[module] = {job, weight, std::ranges::find(values, 0.0F) != values.end()};
  }

  std::map<std::shared_ptr<void>, size_t> inputs;
  Var after_attention;
  const auto see = [&](const Pass::LayerInput& seen) {
    const size_t input = inputs.emplace(seen.input.value().owner, inputs.size()).first->second;
    if (targets.contains(seen.module)) calls.push_back({seen.module, input, !after_attention});
    return true;
  };
  Ops ops(shape_device());
  Weights outline = model.outline(index);
  model.run_block(index,
                  {.ops = ops,
                   .weights = outline,
                   .batch = {1, 1},
                   .observer = see,
                   .after_attention = &after_attention},
                  shape_device().allocate(1, model.state_width()));
}

Var Block::run(Side& side, Ops& ops, std::span<const size_t> sequences, From from,
               Pass::Observer observer) const {
  if (on_batch) on_batch();
  Pass pass{
      ops, side.weights, {sequences.size(), wanted.shape().length}, nullptr, std::move(observer)};
  if (from == From::AfterAttention && wanted.shape().resident)
    pass.after_attention = &side.after_attention[sequences[0]];
  return model.run_block(index, std::move(pass), side.inputs.get(sequences));
}

void Block::use(const std::string& module, const Var& weight) {
  Linear& linear = ours.weights.linear(module, weight.rows(), weight.cols());
  linear.weight = weight;
  linear.scheme = targets.at(module).job->layer.scheme;
  linear.input_scale = 0;
  if (std::ranges::find(calls, module, &LayerCall::module)->is_in_attention)
    ours.after_attention.clear();
}

void Block::keep(const std::string& module, Fitted fitted) {
  use(module, fitted.values);
  targets.at(module).fitted = std::move(fitted);
}

}  // namespace bitpress
