#include "methods/hessian.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "calibrate/algebra.h"

namespace bitpress {

std::vector<int32_t> rising_order(const std::vector<float>& keys) {
  std::vector<int32_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t i) { return keys[i]; });
  return order;
}

std::vector<int32_t> places_in(const std::vector<int32_t>& order) {
  std::vector<int32_t> places(order.size());
  for (size_t i = 0; i < places.size(); ++i) places[order[i]] = static_cast<int32_t>(i);
  return places;
}

Hessian::Hessian(Device& device, std::vector<int32_t> order, size_t tokens)
    : device_(&device),
      order_(std::move(order)),
      columns_(device.from_host(order_)),
      places_(device.from_host(places_in(order_))),
      tokens_(tokens) {}

std::optional<Hessian> Hessian::of(Device& device, const InputStatistics& statistics, Order order) {
  const std::vector<float> energies = device.to_host(diagonal_of(statistics.gram));
  if (!std::ranges::all_of(energies, [](float energy) { return std::isfinite(energy); })) return {};
  Hessian hessian(
      device,
      rising_order(order == Order::ByEnergy ? energies : std::vector<float>(energies.size())),
      statistics.tokens);

  // Far more than the usual 1%, which fits the calibration text better and other text worse. The
  // fewer the tokens, the less they tell about directions in which they happen to be weak.
  const float least = 0.3F + 0.25F * energies.size() / (statistics.tokens + energies.size());
  for (const float more : {1.0F, 10.0F, 100.0F}) {
    hessian.factor_ = damped_factor(device, statistics.gram, hessian.columns_, 1 + 1e-3F * more,
                                    least * more * typical(energies));
    if (hessian.factor_) return hessian;
  }
  return {};
}

Tensor Hessian::importance() const {
  Tensor pivots = take_rows(*device_, diagonal_of(factor_), places_).reshaped(order_.size());
  device_->run(1, kernels::Multiply{pivots, pivots, pivots});
  return pivots;
}

Tensor Hessian::corrected(const Tensor& weight, const Tensor& cross_term) const {
  const Tensor change = take_rows(*device_, cross_term, columns_);
  solve_in_place(*device_, factor_, change);
  Tensor sum = from_sweep(change);
  // A regression on few tokens fits their noise.
  const float trust = static_cast<float>(tokens_) / (tokens_ + 2 * order_.size());
  device_->run(sum.rows, kernels::Combine{sum, sum, weight, trust});
  return sum;
}

Tensor Hessian::to_sweep(const Tensor& weight) const {
  return take_rows(*device_, transpose(*device_, weight), columns_);
}

Tensor Hessian::from_sweep(const Tensor& swept) const {
  return transpose(*device_, take_rows(*device_, swept, places_));
}

Tensor Hessian::sweep(const Tensor& weight, const Tensor& pruned, size_t panel_rows,
                      const std::function<void(const kernels::SweepPanel&, size_t)>& settle) const {
  const Tensor wanted = to_sweep(weight);
  const Tensor source = pruned ? to_sweep(pruned) : Tensor();
  const Tensor out = device_->like(wanted);
  const Tensor errors = device_->filled(wanted.rows, wanted.cols);
  for (size_t end = wanted.rows, first = 0; end > 0; end = first) {
    first = (end - 1) / panel_rows * panel_rows;
    const auto panel = [&](const Floats& all) { return all.row_range(first, end - first); };
    if (const size_t later = wanted.rows - end; later > 0) {
      device_->multiply(
          {panel(errors), panel(factor_).col_range(end, later), errors.row_range(end, later)});
    }
    settle({panel(out), panel(wanted), panel(errors), panel(factor_).col_range(first, end - first),
            source ? panel(source) : Floats()},
           first);
  }
  return from_sweep(out);
}

}  // namespace bitpress
