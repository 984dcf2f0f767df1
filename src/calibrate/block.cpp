#include "calibrate/block.h"

#include <algorithm>
#include <cmath>

#include "pipeline/sparse_strip.h"
#include "quant/cast.h"

namespace bitpress {

std::vector<std::vector<size_t>> batches_of(const HiddenStates::Shape& shape) {
  constexpr size_t kTokens = 1024;
  const size_t size = std::max<size_t>(kTokens / shape.length, 1);
  std::vector<std::vector<size_t>> batches(ceil_div(shape.sequences, size));
  for (size_t i = 0; i < shape.sequences; ++i) batches[i / size].push_back(i);
  return batches;
}

Block::Block(const Model& model, size_t index, const std::map<std::string, const Job*>& jobs,
             const HiddenStates& source_inputs, const HiddenStates& our_inputs,
             const HiddenStates& wanted)
    : model(model),
      index(index),
      source{source_inputs, model.weights(index)},
      ours{our_inputs, model.weights(index)},
      wanted(wanted) {
  for (const auto& [module, outline] : model.outline(index).linears()) {
    const Layer& layer = outline.matrix->layer;
    Linear& linear = source.weights.linear(module, layer.rows, layer.cols);
    if (linear.lifted.size() != 0)
      linear.weight = load_rows(device(), *linear.matrix, 0, layer.rows);
    linear.lifted = {};
    const auto job = jobs.find(module);
    if (job == jobs.end()) continue;
    const std::vector<float> values = device().to_host(linear.weight.value());
    if (!std::isfinite(max_magnitude(values.data(), values.size()))) fail_not_finite(*job->second);
    targets[module] = {job->second, linear.weight.value()};
  }
  ours.weights = source.weights;
}

Var Block::run(Side& side, Ops& ops, std::span<const size_t> sequences,
               Pass::Observer observer) const {
  if (on_batch) on_batch();
  const Batch batch{sequences.size(), wanted.shape().length};
  return model.run_block(index, {ops, side.weights, batch, nullptr, std::move(observer)},
                         side.inputs.get(sequences));
}

void Block::use(const std::string& module, const Var& weight) {
  Linear& linear = ours.weights.linear(module, weight.rows(), weight.cols());
  linear.weight = weight;
  linear.scheme = targets.at(module).job->layer.scheme;
  linear.input_scale = 0;
}

void Block::keep(const std::string& module, Fitted fitted) {
  use(module, fitted.values);
  targets.at(module).fitted = std::move(fitted);
}

}  // namespace bitpress
