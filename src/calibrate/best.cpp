// A second-order start, then Adam on the whole block's output.

#include <cmath>
#include <numeric>

#include "base/strings.h"
#include "calibrate/grids.h"
#include "calibrate/knob.h"
#include "calibrate/methods.h"
#include "calibrate/tuning.h"

namespace bitpress {
namespace {

// The running means behind a kernels::Adam.
struct AdamMemory {
  AdamMemory() = default;
  AdamMemory(Device& device, const Floats& shape)
      : means(device.filled(shape.rows, shape.cols)),
        squares(device.filled(shape.rows, shape.cols)) {}

  kernels::Adam at(int step, double rate) const {
    const auto filled = [&](float decay) { return 1 - std::pow(decay, step); };
    return {means, squares,
            static_cast<float>(rate * std::sqrt(filled(kernels::Adam::kSquareDecay)) /
                               filled(kernels::Adam::kMeanDecay))};
  }

  Tensor means, squares;
};

class Refiner {
 public:
  Refiner(Block& block, const std::string& module)
      : block_(block), module_(module), target_(block.targets.at(module)) {
    Device& device = block.device();
    const Fitted& start = target_.fitted;
    tuned_ = {device.copy_of(start.values), {}, start.lows};
    of_weights_ = {device, start.values};
    weight_ = Var(tuned_.values, true);
    block.use(module, weight_);
    if (!start.scales) return;

    tuned_.scales = device.copy_of(start.scales);
    exact_scales_ = device.copy_of(start.scales);
    of_scales_ = {device, start.scales};
    std::vector<float> places = device.to_host(start.aims);
    const std::vector<float> values = device.to_host(start.values);
    const std::vector<float> scales = device.to_host(start.scales);
    const size_t cols = start.values.cols;
    const size_t group = grid_of(target_.job->layer).group;
    const float keep = knob("AIM", 1);
    for (size_t i = 0; i < places.size(); ++i) {
      places[i] = (values[i] + keep * (places[i] - values[i])) /
                  scales[i / cols * start.scales.cols + i % cols / group];
    }
    places_ = device.from_host(places, cols);
  }

  void step(double pace) {
    const Tensor gradient = weight_.take_gradient();
    if (!gradient) return;
    ++steps_;
    if (!places_) {
      return block_.device().run(
          gradient.rows, kernels::RefineKept{tuned_.values, target_.fitted.values, gradient,
                                             of_weights_.at(steps_, pace * knob("KLR", 3e-3F))});
    }
    const kernels::Grid grid = grid_of(target_.job->layer);
    block_.device().run(
        gradient.rows,
        kernels::RefineSteps{tuned_.values, tuned_.scales, tuned_.lows, gradient, places_,
                             exact_scales_, of_weights_.at(steps_, pace * knob("PLR", 2e-3F)),
                             of_scales_.at(steps_, pace * knob("SLR", 8e-3F) / (grid.levels + 1)),
                             grid});
  }

  void stop() { block_.use(module_, tuned_.values); }
  void finish(bool helped) { block_.keep(module_, helped ? tuned_ : target_.fitted); }

 private:
  Block& block_;
  const std::string& module_;
  const Target& target_;
  Fitted tuned_;
  Var weight_;
  Tensor places_, exact_scales_;
  AdamMemory of_weights_, of_scales_;
  int steps_ = 0;
};

bool can_be_refined(const Target& target) {
  return target.fitted.values &&
         (!target.fitted.scales || has_free_scales(*target.job->layer.scheme));
}

// The tuned weights are kept only if they do better on sequences that the tuning has not seen.
void refine(Block& block, const Calibration& settings) {
  const size_t sequences = block.wanted.shape().sequences;
  const size_t seen = sequences - ceil_div(sequences, 32);
  if (seen == 0) return;
  const auto unseen_loss = [&] {
    double loss = 0;
    for (size_t i = seen; i < sequences; ++i) loss += run_loss(block, {&i, 1}, BlockLoss::Relative);
    return loss;
  };
  const double before = unseen_loss();
  std::vector<Refiner> layers;
  for (const auto& [module, target] : block.targets) {
    if (can_be_refined(target)) layers.emplace_back(block, module);
  }
  Shuffler batches(seen, *settings.batch, derive_seed(settings.seed, block.index));
  for (int i = 0; i < *settings.iters && !layers.empty(); ++i) {
    run_loss(block, batches.next(), BlockLoss::Relative);
    for (Refiner& layer : layers) layer.step(1 - 1.0 * i / *settings.iters);
  }
  for (Refiner& layer : layers) layer.stop();
  const double after = unseen_loss();
  if (knob("SAY", 0) != 0)
    fprintf(stderr, "block %zu: %g -> %g (%.3f)\n", block.index, before, after, after / before);
  for (Refiner& layer : layers) layer.finish(after < before || knob("FORCE", 0) != 0);
}

void dev(Block& block, const Calibration& settings) {
  const char* sweep = std::getenv("SWEEP");
  if (!sweep) return refine(block, settings);
  if (block.index != knob("AT", 3)) return;
  const auto start = block.targets;
  for (auto set : split(sweep, ';')) {
    for (auto kv : split(set, ',')) putenv(strdup(std::string(kv).c_str()));
    for (auto& [m, t] : start) block.keep(m, t.fitted);
    fprintf(stderr, "%s ", std::string(set).c_str());
    refine(block, settings);
  }
}

}  // namespace

void best_rounding(Block& block, const Calibration& settings) {
  gptq(block, settings);
  dev(block, settings);
}

void best_pruning(Block& block, const Calibration& settings) {
  corrected_sparsegpt(block);
  dev(block, settings);
}

}  // namespace bitpress
