// A second-order start that knows the layers' sensitivity, then Adam on the whole block's output.
// Codes are not tuned: from that start, changing them by the gradient only adds loss.

#include "calibrate/grids.h"
#include "calibrate/methods.h"
#include "calibrate/tuning.h"

namespace bitpress {
namespace {

constexpr double kWeightRate = 3e-3;  // of a row's typical weight
constexpr double kScaleRate = 2e-2;   // of a scale, divided by its number of codes

// The running means behind a kernels::Adam.
struct AdamMemory {
  AdamMemory() = default;
  AdamMemory(Device& device, const Floats& shape)
      : means(device.filled(shape.rows, shape.cols)),
        squares(device.filled(shape.rows, shape.cols)) {}

  kernels::Adam at(int step, double rate) const { return {means, squares, adam_rate(step, rate)}; }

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
      return block_.device().run(gradient.rows,
                                 kernels::RefineKept{tuned_.values, start.values, gradient,
                                                     memory_.at(steps_, pace * kWeightRate)});
    }
    const kernels::Grid grid = grid_of(target_.job->layer);
    const kernels::Adam adam = memory_.at(steps_, pace * kScaleRate / (grid.levels + 1));
    block_.device().run(gradient.rows,
                        kernels::RefineScales{tuned_.values, tuned_.scales, start.values,
                                              start.scales, gradient, gains_, adam, grid});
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
  const size_t seen = sequences - held_out(sequences);
  if (seen == 0) return;
  const Tensor metric = block.sensitivity != nullptr
                            ? block.sensitivity->of(block.index, Sensitivity::kBlockOutput)
                            : Tensor();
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
  const bool helped = unseen_loss() < before;
  for (Refiner& layer : layers) layer.finish(helped);
}

}  // namespace

void best_rounding(Block& block, const Calibration& settings) {
  gptq(block, settings);
  refine(block, settings);
}

void best_pruning(Block& block, const Calibration& settings) {
  corrected_sparsegpt(block);
  refine(block, settings);
}

}  // namespace bitpress
