// GPTQ in activation order with static groups, aiming at the source's outputs from our inputs.

#include "calibrate/algebra.h"
#include "calibrate/codes.h"
#include "codecs/cast.h"
#include "methods/hessian.h"
#include "methods/methods.h"
#include "stream/worker.h"

namespace bitpress {
namespace {

Tile round_in_order(Device& device, const Job& job, const Tensor& wanted, const Tensor& pruned,
                    const Hessian& hessian) {
  const Scheme& scheme = *job.layer.scheme;
  Tile tile =
      fit_codes(device, job, wanted, {Effort::Thorough, device.to_host(hessian.importance())});
  const Tensor scales = transpose(device, upload_groups(device, tile, tile.scales));
  const Tensor zeros = transpose(device, upload_groups(device, tile, tile.zeros));
  const Tensor offsets = transpose(device, upload_groups(device, tile, tile.offsets));
  std::vector<int32_t> groups = hessian.order();
  for (int32_t& column : groups) column /= static_cast<int32_t>(scheme.group_cols(tile.cols));
  const Indexes group_of = device.from_host(groups);

  const Tensor levels = hessian.sweep(
      wanted, pruned, kernels::kPanelRows, [&](const kernels::SweepPanel& panel, size_t first) {
        device.run(kernels::ColumnStrip::count(panel.out),
                   kernels::RoundInOrder{panel, scheme.codec->levels(scheme), scales, zeros,
                                         offsets, group_of.data() + first});
      });
  device.charge(Device::HostWork::Copy, 3 * levels.size());
  if (!device.computes()) return tile;
  const Tensor chosen = device.on_host(levels);
  device.threads().run(tile.rows, [&](size_t r, size_t /*worker*/) {
    if (!std::isfinite(max_magnitude(chosen[r], tile.cols))) fail_not_finite(job);
    scheme.codec->encode(chosen[r], tile.row(r), tile.cols);
  });
  return tile;
}

void round_each_layer(Block& block, Statistics statistics) {
  fit_each_layer(block, statistics, Hessian::Order::ByEnergy,
                 [&](const Target& target, const Tensor& wanted, const Tensor& pruned,
                     const Hessian& hessian) {
                   return decoded(block.device(), round_in_order(block.device(), *target.job,
                                                                 wanted, pruned, hessian));
                 });
}

}  // namespace

const Method kGptq{
    .command = "quantize",
    .name = "gptq",
    .needs = Method::Needs::Hessians,
    .stand_in = &kSearch,
    .fit = [](Block& block,
              const Calibration& /*settings*/) { round_each_layer(block, Statistics::CrossTerms); },
    .fit_head = gptq_of_head,
    .corrects = true};

RowsFit gptq_of_head(Device& device, const Job& job, InputStatistics& statistics) {
  const std::optional<Hessian> hessian = Hessian::of(device, statistics, Hessian::Order::ByEnergy);
  if (!hessian) return {};
  return [&device, &job, hessian = *hessian](const Tensor& rows) {
    return round_in_order(device, job, rows, if_pruned(device, rows), hessian);
  };
}

void uncorrected_gptq(Block& block) { round_each_layer(block, Statistics::Gram); }

}  // namespace bitpress
