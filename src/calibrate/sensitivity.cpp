#include "calibrate/sensitivity.h"

#include <array>
#include <cmath>

#include "base/run.h"
#include "base/strings.h"
#include "calibrate/algebra.h"
#include "calibrate/block.h"
#include "calibrate/curvature.h"
#include "models/decoder.h"

namespace bitpress {
namespace {

// Every block's inputs lie on the disk at once, so not all the text is used.
HiddenStates::Shape measured_part(HiddenStates::Shape shape) {
  constexpr size_t kMostTokens = 16384;
  shape.sequences = std::min(shape.sequences, ceil_div(kMostTokens, shape.length));
  shape.resident = false;
  return shape;
}

// A few tokens have most of the gradient, and a sum over so few would be mostly chance. So each row
// is shrunk to about the typical length, if it is longer.
Tensor tamed(Device& device, const Tensor& gradient) {
  std::vector<float> shares = device.to_host(row_dots(device, gradient, gradient));
  const float usual = typical(shares);
  for (float& share : shares) share = 1 / std::sqrt(share + usual + 1e-30F);
  Tensor rows = device.like(gradient);
  device.run(rows.rows, kernels::Multiply{rows, gradient, device.from_host(shares, 1)});
  return rows;
}

// For each row, by slices of the head: a slice replaces a draw with its share of the chances so
// far.
std::array<std::vector<int32_t>, 2> draw_two_tokens(const Model& model, Ops& ops,
                                                    const Tensor& normed, Random random) {
  using Summary = kernels::SummarizeLogits;
  Device& device = model.device();
  const std::vector<int32_t> zeros(normed.rows);
  const Indexes no_targets = device.from_host(zeros);
  std::array drawn{zeros, zeros};
  std::vector<double> log_totals(normed.rows, -INFINITY);
  for (size_t slice = 0; slice < model.head_slices(); ++slice) {
    const Tensor logits = apply(ops, model.head(slice), normed).value();
    const Tensor fields = device.allocate(logits.rows, Summary::kFields);
    device.run(logits.rows, Summary{fields, logits, {}, no_targets.data(), 0});
    const std::vector<float> sums = device.to_host(fields);
    for (size_t t = 0; t < logits.rows; ++t) {
      const float* sum = &sums[t * Summary::kFields];
      const double log_mass = sum[Summary::kTop] + std::log(sum[Summary::kMass]);
      const double top = std::max(log_totals[t], log_mass);
      log_totals[t] = top + std::log(std::exp(log_totals[t] - top) + std::exp(log_mass - top));
      for (std::vector<int32_t>& tokens : drawn) {
        if (random.uniform() >= std::exp(log_mass - log_totals[t])) continue;
        const int32_t column =
            draw_tokens(model, device.copy_of(logits.row_range(t, 1)), 1, {&random, 1})[0];
        tokens[t] = static_cast<int32_t>(slice * Model::kHeadSlice) + column;
      }
    }
  }
  return drawn;
}

}  // namespace

// Experts and an MLP's wide layers would take most of the time and the disk.
std::map<std::string, size_t> Sensitivity::measured_in(size_t block) const {
  std::map<std::string, size_t> outputs{{kBlockOutput, model_.hidden()}};
  for (const auto& [module, linear] : model_.outline(block).linears()) {
    const size_t rows = linear.weight.rows();
    if (!contains(module, ".experts.") &&
        (rows <= 2 * model_.hidden() || !module.starts_with("mlp.")))
      outputs[module] = rows;
  }
  return outputs;
}

fs::path Sensitivity::file(size_t block, const std::string& name) const {
  return folder_ / fmt::format("{}.{}.f32", block, name);
}

uint64_t Sensitivity::disk_bytes(const HiddenStates::Shape& shape) const {
  uint64_t bytes = (model_.blocks() + 1) * measured_part(shape).sequences * shape.sequence_bytes();
  for (size_t block = 0; block < model_.blocks(); ++block) {
    for (const auto& [module, outputs] : measured_in(block))
      bytes += outputs * outputs * sizeof(float);
  }
  return bytes;
}

// The difference of two drawn tokens' rows of the head has the covariance of the true gradient, but
// for a factor, and needs no product with the whole softmax.
Tensor Sensitivity::head_gradient(const Tensor& states, uint64_t seed) const {
  Device& device = model_.device();
  Ops ops(device, Precision::Fast);
  const Var input(states, true);
  const Var normed = model_.finish(ops, input);
  const std::array<std::vector<int32_t>, 2> drawn =
      draw_two_tokens(model_, ops, normed.value(), Random(seed));
  const Tensor difference = model_.head_rows(drawn[0]);
  device.add_to(difference, model_.head_rows(drawn[1]), -1);
  ops.backward(normed, difference);
  return input.take_gradient();
}

void Sensitivity::go_back(size_t block, const HiddenStates& inputs, HiddenStates& gradients) const {
  Device& device = model_.device();
  std::map<std::string, Tensor> sums;
  for (const auto& [module, outputs] : measured_in(block))
    sums[module] = device.filled(outputs, outputs);
  Weights weights = dense_weights(model_, block);
  Ops ops(device, Precision::Fast);
  const auto tap = [&](const std::string& module, const Var& output) {
    if (!sums.contains(module)) return output;
    return ops.record(output.value(), true,
                      [&ops, output, sum = sums.at(module)](const Tensor& gradient) {
                        add_upper_gram(ops.device(), tamed(ops.device(), gradient), sum);
                        ops.add_gradient(output, gradient);
                      });
  };
  for (const std::vector<size_t>& batch : batches_of(inputs.shape())) {
    const Var input(inputs.get(batch), true);
    const Pass pass{
        .ops = ops, .weights = weights, .batch = {batch.size(), inputs.shape().length}, .tap = tap};
    ops.backward(tap(kBlockOutput, model_.run_block(block, pass, input)), gradients.get(batch));
    gradients.put(batch[0], input.take_gradient());
  }
  for (const auto& [module, sum] : sums) {
    mirror_upper_gram(device, sum);
    const std::vector<float> values = device.to_host(sum);
    write_file(file(block, module),
               {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  }
}

void Sensitivity::measure(const HiddenStates& embedded, uint64_t seed,
                          const RunOptions& run) const {
  Device& device = model_.device();
  fs::create_directories(folder_);
  const HiddenStates::Shape shape = measured_part(embedded.shape());
  const auto inputs_of = [&](size_t block, bool fresh) {
    return HiddenStates(device, file(block, "inputs"), shape, fresh);
  };
  Meter meter(run, "weighing layers", 3 * model_.blocks(), "passes");
  Ops ops(device, Precision::Fast);

  HiddenStates first = inputs_of(0, true);
  for (const std::vector<size_t>& batch : batches_of(shape))
    first.put(batch[0], embedded.get(batch));
  for (size_t block = 0; block < model_.blocks(); ++block) {
    const HiddenStates inputs = inputs_of(block, false);
    HiddenStates outputs = inputs_of(block + 1, true);
    Weights weights = dense_weights(model_, block);
    for (const std::vector<size_t>& batch : batches_of(shape)) {
      const Var states =
          model_.run_block(block, {ops, weights, {batch.size(), shape.length}}, inputs.get(batch));
      outputs.put(batch[0], checked_states(model_, block, states.value()));
    }
    meter.advance(1);
  }

  HiddenStates gradients = inputs_of(model_.blocks(), true);  // they replace the last states
  for (const std::vector<size_t>& batch : batches_of(shape))
    gradients.put(batch[0], head_gradient(gradients.get(batch), derive_seed(seed, batch[0])));
  for (size_t block = model_.blocks(); block-- > 0;) {
    go_back(block, inputs_of(block, false), gradients);
    fs::remove(file(block, "inputs"));
    meter.advance(2);
  }
  fs::remove(gradients.file().path());
  File(folder_, File::Mode::Read).sync();
}

Tensor Sensitivity::of(size_t block, const std::string& module) const {
  const std::map<std::string, size_t> outputs = measured_in(block);
  if (!outputs.contains(module)) return {};
  std::vector<float> values(outputs.at(module) * outputs.at(module));
  File(file(block, module), File::Mode::Read).read(0, values.data(), values.size() * sizeof(float));
  return model_.device().from_host(values, outputs.at(module));
}

}  // namespace bitpress
