// GPTQ in activation order with static groups, aiming at the source's outputs from our inputs.

#include "calibrate/algebra.h"
#include "calibrate/codes.h"
#include "codecs/cast.h"
#include "methods/hessian.h"
#include "methods/methods.h"
#include "stream/worker.h"

namespace bitpress {
namespace {

Fitted round_in_order(Device& device, const Job& job, const Tensor& wanted, const Tensor& pruned,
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

  const std::vector<float> levels = device.to_host(
      hessian.sweep(wanted, pruned, 64, [&](const kernels::SweepPanel& panel, size_t first) {
        device.run(kernels::ColumnStrip::count(panel.out),
                   kernels::RoundInOrder{panel, scheme.codec->levels(scheme), scales, zeros,
                                         offsets, group_of.data() + first});
      }));
  if (!std::isfinite(max_magnitude(levels.data(), levels.size()))) fail_not_finite(job);
  for (size_t r = 0; r < tile.rows; ++r)
    scheme.codec->encode(&levels[r * tile.cols], tile.row(r), tile.cols);
  return decoded(device, std::move(tile));
}

void round_each_layer(Block& block, Statistics statistics) {
  fit_each_layer(block, statistics, Hessian::Order::ByEnergy,
                 [&](const Target& target, const Tensor& wanted, const Tensor& pruned,
                     const Hessian& hessian) {
                   return round_in_order(block.device(), *target.job, wanted, pruned, hessian);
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
    .footprint = {.weight_copies = 2, .hessians = 3}};

void uncorrected_gptq(Block& block) { round_each_layer(block, Statistics::Gram); }

}  // namespace bitpress
