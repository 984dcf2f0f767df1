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
    memory_ = {device, start.scales ? start.scales : start.values};
    weight_ = Var(tuned_.values, true);
    block.use(module, weight_);
    if (!start.scales) return;
    tuned_.scales = device.copy_of(start.scales);
    gains_ = device.filled(start.scales.rows, start.scales.cols, 1);
  }

  void step(double pace) {
    const Tensor gradient = weight_.take_gradient();
    if (!gradient) return;
    ++steps_;
    const Fitted& start = target_.fitted;
    if (!start.scales) {
      return block_.device().run(gradient.rows, kernels::RefineKept{tuned_.values, start.values, gradient, memory_.at(steps_, pace * knob("KLR", 3e-3F))});
    }
    const kernels::Grid grid = grid_of(target_.job->layer);
    const kernels::Adam adam = memory_.at(steps_, pace * knob("SLR", 2e-2F) / (grid.levels + 1));
    block_.device().run(gradient.rows, kernels::RefineScales{tuned_.values, tuned_.scales, start.values, start.scales, gradient, gains_, adam, grid});
  }

  void stop() { block_.use(module_, tuned_.values); }
  void finish(bool helped) { block_.keep(module_, helped ? tuned_ : target_.fitted); }

 private:
  Block& block_;
  const std::string& module_;
  const Target& target_;
  Fitted tuned_;
  Var weight_;
  Tensor gains_;
  AdamMemory memory_;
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
  if (seen == 0 || knob("NOTUNE", 0) != 0) return;
  const Tensor metric = block.sensitivity->of(block.index, Sensitivity::kBlockOutput);
  const auto unseen_loss = [&] {
    double loss = 0;
    for (size_t i = seen; i < sequences; ++i) loss += run_loss(block, {&i, 1}, metric);
    return loss;
  };
  const double before = unseen_loss();
  std::vector<Refiner> layers;
  for (const auto& [module, target] : block.targets) {
    if (can_be_refined(target)) layers.emplace_back(block, module);
  }
  Shuffler batches(seen, *settings.batch, derive_seed(settings.seed, block.index));
  for (int i = 0; i < *settings.iters && !layers.empty(); ++i) {
    run_loss(block, batches.next(), metric);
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
