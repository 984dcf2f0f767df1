#pragma once

#include <functional>

#include "calibrate/calibration_set.h"

// A backward pass through a whole model, one block at a time. The loss is that on tokens which the
// model draws itself, so the gradients' covariance is twice the Fisher information.

namespace bitpress {

// Every block's inputs lie on the disk at once, so not all the text is used.
HiddenStates::Shape measured_part(HiddenStates::Shape shape);
uint64_t backward_disk_bytes(const Model& model, const HiddenStates::Shape& shape);

struct StepBack {
  // Runs the block forward by `run`, and back, then calls `after`. It must be called just once.
  void each_batch(Ops& ops, const std::function<Var(const Batch&, const Var& input)>& run,
                  const std::function<void()>& after = {}) const;

  size_t block;
  const HiddenStates& inputs;
  HiddenStates& gradients;         // of the block's outputs, and afterwards of its inputs
  std::function<void()> on_batch;  // may throw, to stop the work
};

// The files in `folder` have no names, so no kill leaves any.
void forward_and_back(const Model& model, const CalibrationSet& sample,
                      const std::filesystem::path& folder, uint64_t seed, const RunOptions& run,
                      const std::function<void(const StepBack&)>& step_back);

}  // namespace bitpress
