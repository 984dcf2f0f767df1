// GPTQ in activation order with static groups, aiming at the source's outputs from our inputs.

#include "calibrate/algebra.h"
#include "calibrate/codes.h"
#include "codecs/cast.h"
#include "device/triangular.h"
#include "methods/hessian.h"
#include "methods/methods.h"
#include "stream/worker.h"

namespace bitpress {
namespace {

// Has the codec round one panel, whose `out` holds the values that would cancel the later errors.
void settle_run(Device& device, const kernels::SweepPanel& panel, size_t first_col, Tile& tile) {
  constexpr size_t kRowsAtOnce = 128;
  std::vector<float> values = device.to_host(panel.out);
  // Feedback within so few columns gains nothing, so each costs all that it adds to the panel.
  const std::vector<float> factor = device.to_host(panel.factor);
  std::array<float, ColumnRun::kCols> importance{};
  for (size_t k = 0; k < importance.size(); ++k) {
    for (size_t j = 0; j <= k; ++j)
      importance[k] += factor[j * importance.size() + k] * factor[j * importance.size() + k];
  }
  device.threads().run(ceil_div(tile.rows, kRowsAtOnce), [&](size_t i, size_t /*worker*/) {
    const size_t row = i * kRowsAtOnce;
    tile.scheme.codec->settle({row, std::min(kRowsAtOnce, tile.rows - row), first_col, &values[row],
                               tile.rows, importance.data(), factor.data()},
                              tile);
  });
  device.upload(values.data(), panel.out);
}

// For small groups, a search gains as much as the feedback does, but only on the very values that
// are rounded. So each group's parameters are chosen once the sweep has reached it.
Tile round_in_runs(Device& device, const Job& job, const Tensor& wanted, const Hessian& hessian) {
  Tile tile =
      fit_codes(device, job, wanted, {Effort::Search, device.to_host(hessian.importance())});
  const std::vector<int32_t> stored = places_in({tile.columns.begin(), tile.columns.end()});
  const Tensor values = hessian.sweep(
      wanted, {}, ColumnRun::kCols, [&](const kernels::SweepPanel& panel, size_t first) {
        substitute(device, panel.factor, panel.errors, true);
        device.run(panel.out.rows, kernels::Combine{panel.out, panel.wanted, panel.errors, 1, 1});
        const int32_t column = hessian.order()[first];
        if (device.computes())
          settle_run(device, panel, stored.empty() ? column : stored[column], tile);
        device.run(panel.out.rows, kernels::Combine{panel.errors, panel.wanted, panel.out, 1, -1});
      });
  charge_fit(device, tile.scheme, Effort::Thorough, wanted.size() * 3 / 2);
  if (!std::isfinite(largest_in(device, values))) fail_not_finite(job);
  return tile;
}

// Whether it has more zeros than chance gives, which a codec's own search would not keep.
bool is_sparse(Device& device, const Tensor& weight) {
  if (!weight || !device.computes()) return false;
  const Tensor values = device.on_host(weight);
  return 16 * std::count(values.data, values.data + values.size(), 0.0F) > std::ssize(values);
}

Tile round_in_order(Device& device, const Job& job, const Tensor& wanted, const Tensor& pruned,
                    const Hessian& hessian) {
  const Scheme& scheme = *job.layer.scheme;
  if (hessian.has_runs() && scheme.codec->settle != nullptr &&
      (scheme.codec->encode == nullptr || !is_sparse(device, pruned)))
    return round_in_runs(device, job, wanted, hessian);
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
    .corrects = true,
    .stages = {MethodStage::BuiltinText}};

RowsFit gptq_of_head(Device& device, const Job& job, InputStatistics& statistics) {
  const std::optional<Hessian> hessian =
      Hessian::of(device, statistics, Hessian::Order::ByEnergy, job.layer);
  if (!hessian) return {};
  return [&device, &job, hessian = *hessian](const Tensor& rows) {
    return round_in_order(device, job, rows, if_pruned(device, rows), hessian);
  };
}

void uncorrected_gptq(Block& block) { round_each_layer(block, Statistics::Gram); }

}  // namespace bitpress
