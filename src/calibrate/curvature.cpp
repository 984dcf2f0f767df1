#include "calibrate/curvature.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "calibrate/cholesky.h"
#include "calibrate/knob.h"

namespace bitpress {
namespace {

// The median of those above zero: a few channels can hold nearly all of the mean.
float typical(std::vector<float> energies) {
  std::erase_if(energies, [](float energy) { return !(energy > 0); });
  if (energies.empty()) return 0;
  const auto middle = energies.begin() + std::ssize(energies) / 2;
  std::nth_element(energies.begin(), middle, energies.end());
  return *middle;
}

}  // namespace

Curvature::Curvature(Device& device, std::vector<int32_t> order, size_t tokens)
    : device_(&device),
      order_(std::move(order)),
      columns_(device.from_host(order_)),
      tokens_(tokens) {
  std::vector<int32_t> places(order_.size());
  for (size_t i = 0; i < places.size(); ++i) places[order_[i]] = static_cast<int32_t>(i);
  places_ = device.from_host(places);
}

std::optional<Curvature> Curvature::of(Device& device, const Site& site, Order order) {
  const std::vector<float> energies = device.to_host(diagonal_of(site.gram));
  if (!std::ranges::all_of(energies, [](float energy) { return std::isfinite(energy); })) return {};
  std::vector<int32_t> columns(energies.size());
  std::iota(columns.begin(), columns.end(), 0);
  if (order == Order::ByEnergy)
    std::ranges::stable_sort(columns, {}, [&](int32_t i) { return energies[i]; });
  Curvature curvature(device, std::move(columns), site.tokens);

  const Tensor rows = take_rows(device, site.gram, curvature.columns_);
  const Tensor& factor = curvature.factor_ = device.like(rows);
  const Floats diagonal = diagonal_of(factor);
  const Tensor floor = device.filled(factor.rows, 1, typical(energies));
  // The fewer the tokens, the less they tell about directions in which they happen to be weak.
  const float least =
      knob("DAMP", 0.01F) + knob("FEW", 0.25F) * factor.rows / (site.tokens + factor.rows);
  for (const float more : {1.0F, 10.0F, 100.0F}) {
    device.run(rows.rows, kernels::GatherColumns{factor, rows, curvature.columns_.data()});
    device.run(rows.rows,
               kernels::Combine{diagonal, diagonal, floor, 1 + 1e-3F * more, least * more});
    if (factor_in_place(device, factor)) return curvature;
  }
  return {};
}

Tensor Curvature::importance() const {
  const Tensor pivots = take_rows(*device_, diagonal_of(factor_), places_).reshaped(order_.size());
  device_->run(1, kernels::Multiply{pivots, pivots, pivots});
  return pivots;
}

Tensor Curvature::corrected(const Tensor& weight, const Tensor& drift) const {
  const Tensor change = take_rows(*device_, drift, columns_);
  solve_in_place(*device_, factor_, change);
  Tensor sum = from_sweep(change);
  // A regression on few tokens fits their noise.
  const float trust = knob("TRUST", 1) * tokens_ / (tokens_ + 2 * order_.size());
  device_->run(sum.rows, kernels::Combine{sum, sum, weight, trust});
  return sum;
}

Tensor Curvature::to_sweep(const Tensor& weight) const {
  return take_rows(*device_, transpose(*device_, weight), columns_);
}

Tensor Curvature::from_sweep(const Tensor& swept) const {
  return transpose(*device_, take_rows(*device_, swept, places_));
}

Tensor Curvature::sweep(
    const Tensor& weight, size_t panel_rows,
    const std::function<void(const kernels::SweepPanel&, size_t)>& settle) const {
  const Tensor wanted = to_sweep(weight);
  const Tensor out = device_->like(wanted);
  const Tensor errors = device_->filled(wanted.rows, wanted.cols);
  for (size_t end = wanted.rows, first = 0; end > 0; end = first) {
    first = (end - 1) / panel_rows * panel_rows;
    const auto panel = [&](const Floats& all) { return all.row_range(first, end - first); };
    if (const size_t later = wanted.rows - end; later > 0) {
      device_->multiply(
          {panel(errors), panel(factor_).col_range(end, later), errors.row_range(end, later)});
    }
    settle({panel(out), panel(wanted), panel(errors), panel(factor_).col_range(first, end - first)},
           first);
  }
  return from_sweep(out);
}

void fit_each_layer(
    Block& block, Statistics statistics, Curvature::Order order,
    const std::function<Fitted(const Target&, const Tensor&, const Curvature&)>& fit) {
  each_site(block, statistics, [&](const Site& site) {
    const std::optional<Curvature> curvature = Curvature::of(block.device(), site, order);
    for (size_t i = 0; i < site.modules.size(); ++i) {
      Target& target = block.targets.at(site.modules[i]);
      if (!curvature) {
        target.fallback = "its inputs' Hessian is singular, even with damping";
        continue;
      }
      const Tensor wanted =
          site.drifts.empty() ? target.source : curvature->corrected(target.source, site.drifts[i]);
      block.keep(site.modules[i], fit(target, wanted, *curvature));
    }
  });
}

}  // namespace bitpress
