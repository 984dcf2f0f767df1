// The two ways to prune a layer from its inputs alone.

#include <cmath>
#include <tuple>

#include "methods/hessian.h"
#include "methods/methods.h"
#include "stream/worker.h"

namespace bitpress {
namespace {

// Drops the weights whose size, times their input's, is least.
Tensor prune_by_inputs(Device& device, const Job& job, const Tensor& weight,
                       const std::vector<float>& squares) {
  const Layer& layer = job.layer;
  Tensor pruned = device.like(weight);
  device.charge(Device::HostWork::Copy, 20 * weight.size());
  device.write_on_host(pruned, [&](const Floats& to) {
    const Tensor values = device.on_host(weight);
    std::vector<float> scores(layer.cols);
    SparseRow row;
    row.reset(DType::F32, layer.cols, layer.sparsity->run);
    for (size_t r = 0; r < to.rows; ++r) {
      // The floor keeps the weights of an input that never fired, unless they must go.
      for (size_t k = 0; k < layer.cols; ++k)
        scores[k] = values[r][k] * std::sqrt(squares[k] + 1e-20F);
      if (!row.load(scores.data())) fail_not_finite(job);
      row.prune_by_magnitude();
      std::ignore = row.store_dense(scores.data());
      for (size_t k = 0; k < layer.cols; ++k) to[r][k] = scores[k] == 0 ? 0 : values[r][k];
    }
  });
  return pruned;
}

void prune_in_order(Block& block, Statistics statistics) {
  Device& device = block.device();
  const auto fit = [&](const Target& target, const Tensor& wanted, const Tensor& pruned,
                       const Hessian& hessian) {
    const size_t run = target.job->layer.sparsity->run;
    const Tensor costs = device.allocate(64 / run * run, wanted.rows);
    return Fitted{hessian.sweep(
        wanted, pruned, costs.rows, [&](const kernels::SweepPanel& panel, size_t /*first*/) {
          device.run(kernels::ColumnStrip::count(costs), kernels::PruneInOrder{panel, costs, run});
        })};
  };
  fit_each_layer(block, statistics, Hessian::Order::AsStored, fit);
}

void wanda(Block& block, const Calibration& /*settings*/) {
  each_input(block, Statistics::Moments, [&](const InputStatistics& statistics) {
    const std::vector<float> squares = block.device().to_host(statistics.squares);
    for (const std::string& module : statistics.modules)
      block.keep(module, {prune_by_inputs(block.device(), *block.targets.at(module).job,
                                          block.source_weight(module), squares)});
  });
}

}  // namespace

const Method kWanda{.command = "sparsify",
                    .name = "wanda",
                    .needs = Method::Needs::Importance,
                    .stand_in = &kMagnitude,
                    .fit = wanda};

const Method kSparseGpt{.command = "sparsify",
                        .name = "sparsegpt",
                        .needs = Method::Needs::Hessians,
                        .stand_in = &kMagnitude,
                        .fit = [](Block& block, const Calibration& /*settings*/) {
                          prune_in_order(block, Statistics::Gram);
                        }};

void corrected_sparsegpt(Block& block) { prune_in_order(block, Statistics::CrossTerms); }

}  // namespace bitpress
