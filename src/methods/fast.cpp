// The scale search, with each column weighed by its input's energy on the calibration text.

#include <cmath>
#include <numeric>

#include "calibrate/codes.h"
#include "methods/methods.h"

namespace bitpress {
namespace {

// The floor keeps a little care for inputs that this text happens to leave idle.
std::vector<float> importance_from_energies(std::vector<float> energies) {
  const double mean = std::accumulate(energies.begin(), energies.end(), 0.0) / energies.size();
  if (!std::isnormal(mean)) return {};
  for (float& energy : energies) energy = static_cast<float>(energy / mean + 0.02);
  return energies;
}

void search_each_layer(Block& block, const Calibration& /*settings*/) {
  Device& device = block.device();
  for (auto& [module, target] : block.targets) {
    if (!target.energies) continue;
    const std::vector<float> importance = importance_from_energies(device.to_host(target.energies));
    target.fitted.codes =
        fit_codes(device, *target.job, target.source, {Effort::Thorough, importance});
  }
}

}  // namespace

const Method kFast{.command = "quantize",
                   .name = "fast",
                   .needs = Method::Needs::Importance,
                   .stand_in = &kSearch,
                   .fit = search_each_layer,
                   .runs_once = true};

}  // namespace bitpress
