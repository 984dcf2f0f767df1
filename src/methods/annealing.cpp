// A sweep settles each weight once. ADMM goes on changing all of them, and their scales, while a
// spring between a free and an allowed copy of the weights stiffens. Each step is one product.

#include "methods/annealing.h"

#include <cmath>
#include <numeric>

#include "calibrate/algebra.h"
#include "calibrate/codes.h"

namespace bitpress {
namespace {

constexpr int kAnnealingSteps = 48;
// In units of the Hessian's typical eigenvalue. Above twice its relaxation, the steps diverge.
constexpr float kFirstStiffness = 0.35F, kLastStiffness = 2;

using Constraint = std::function<kernels::Kernel(const kernels::Annealing&)>;

// Gives the bound copy.
Tensor anneal(Device& device, const Tensor& wanted, const Tensor& pruned, const Hessian& hessian,
              const Constraint& constraint) {
  Tensor out = device.like(wanted);
  const Tensor pulls = device.like(wanted);
  const Tensor moves = device.filled(wanted.rows, wanted.cols);
  const Tensor debts = device.filled(wanted.rows, wanted.cols);
  const float growth = std::pow(kLastStiffness / kFirstStiffness, 1.0F / kAnnealingSteps);
  float stiffness = kFirstStiffness;
  for (int step = 0;; ++step, stiffness *= growth) {
    device.run(out.rows, constraint({out, pulls, wanted, moves, debts, hessian.energies(), pruned,
                                     stiffness, 1 / growth, Hessian::kRelaxation - stiffness}));
    if (step == kAnnealingSteps) return out;
    device.multiply({moves, pulls, hessian.relaxed_inverse(), false, 1, Precision::Rough});
  }
}

Fitted with_annealed_codes(Device& device, const Job& job, const Tensor& wanted,
                           const Tensor& pruned, const Hessian& hessian, const Tile& start) {
  const Scheme& scheme = start.scheme;
  const Tensor scales = upload_groups(device, start, start.scales);
  const Tensor zeros = upload_groups(device, start, start.zeros);
  const Tensor offsets = upload_groups(device, start, start.offsets);
  const bool fits_scales = has_free_scales(scheme);
  const Tensor levels =
      anneal(device, wanted, pruned, hessian, [&](const kernels::Annealing& state) {
        return kernels::AnnealLevels{
            state,       scheme.codec->levels(scheme),
            scales,      zeros,
            offsets,     scheme.group_cols(job.layer.cols),
            fits_scales, fits_scales ? integers_of(scheme).scales : ScaleType()};
      });
  Tile tile;
  tile.reset(scheme, start.rows, start.cols);
  device.charge(Device::HostWork::Copy, 3 * levels.size());
  if (device.computes()) {
    tile.copy_rows(start, 0, start.rows, 0);
    device.download(scales, tile.scales.data());
    const Tensor chosen = device.on_host(levels);
    for (size_t r = 0; r < tile.rows; ++r) scheme.codec->encode(chosen[r], tile.row(r), tile.cols);
  }
  return decoded(device, std::move(tile));
}

}  // namespace

Fitted annealed(Device& device, const Job& job, const Tensor& wanted, const Tensor& pruned,
                const Hessian& hessian, Fitted swept) {
  const bool has_codes = swept.codes.rows > 0;
  const Fitted other =
      has_codes ? with_annealed_codes(device, job, wanted, pruned, hessian, swept.codes)
                : Fitted{anneal(device, wanted, pruned, hessian, [&](const kernels::Annealing& at) {
                    return kernels::AnnealZeros{at, job.layer.sparsity->run};
                  })};
  const std::vector<float> before = hessian.losses(wanted, swept.values);
  const std::vector<float> after = hessian.losses(wanted, other.values);
  std::vector<int32_t> better;
  for (size_t r = 0; r < wanted.rows; ++r) {
    if (after[r] < before[r]) better.push_back(static_cast<int32_t>(r));
  }
  if (better.empty()) return swept;
  if (has_codes) {
    for (const int32_t r : better) swept.codes.copy_rows(other.codes, r, 1, r);
    return decoded(device, std::move(swept.codes));
  }
  const Tensor both = device.allocate(2 * wanted.rows, wanted.cols);
  device.copy(swept.values, both.row_range(0, wanted.rows));
  device.copy(other.values, both.row_range(wanted.rows, wanted.rows));
  std::vector<int32_t> taken(wanted.rows);
  std::iota(taken.begin(), taken.end(), 0);
  for (const int32_t r : better) taken[r] += static_cast<int32_t>(wanted.rows);
  return {take_rows(device, both, device.from_host(taken))};
}

}  // namespace bitpress
