// GPTQ in activation order with static groups, aiming at the source's outputs from our inputs.

#include "calibrate/algebra.h"
#include "calibrate/grids.h"
#include "calibrate/layer_fit.h"
#include "calibrate/methods.h"

namespace bitpress {
namespace {

Fitted round_in_order(Device& device, const Job& job, const Tensor& wanted, const Tensor& pruned,
                      const Hessian& hessian) {
  const kernels::Grid grid = grid_of(job.layer);
  Fitted fitted = plain_steps(device, job, wanted);
  if (has_free_scales(*job.layer.scheme)) {
    const float narrowest = 1 - 1.2F / std::sqrt(grid.levels + 1);
    device.run(wanted.rows, kernels::SearchSteps{fitted.scales, fitted.lows, wanted,
                                                 hessian.importance(), grid, narrowest});
  }
  std::vector<int32_t> groups = hessian.order();
  for (int32_t& column : groups) column /= static_cast<int32_t>(grid.group);
  const Indexes group_of = device.from_host(groups);
  const Tensor scales = transpose(device, fitted.scales);
  const Tensor lows = transpose(device, fitted.lows);

  fitted.values =
      hessian.sweep(wanted, pruned, 64, [&](const kernels::SweepPanel& panel, size_t first) {
        device.run(kernels::ColumnStrip::count(panel.out),
                   kernels::RoundInOrder{panel, grid, scales, lows, group_of.data() + first});
      });

  return fitted;
}

void round_each_layer(Block& block, Statistics statistics) {
  fit_each_layer(block, statistics, Hessian::Order::ByEnergy,
                 [&](const Target& target, const Tensor& wanted, const Tensor& pruned,
                     const Hessian& hessian) {
                   return round_in_order(block.device(), *target.job, wanted, pruned, hessian);
                 });
}

}  // namespace

void gptq(Block& block, const Calibration& /*settings*/) {
  round_each_layer(block, Statistics::Drifts);
}

void uncorrected_gptq(Block& block) { round_each_layer(block, Statistics::Gram); }

}  // namespace bitpress
