#pragma once

#include <filesystem>
#include <functional>

#include "calibrate/backward.h"
#include "engine/model.h"

namespace bitpress {

// How the model's predictions suffer from an error in the outputs of each layer: the sum of g g'
// over tokens, for the gradient g of the loss on tokens that the model draws itself. It is kept in
// files.
class Sensitivity {
 public:
  // The name under which a block's own output is measured.
  static constexpr const char* kBlockOutput = "output";

  Sensitivity(const Model& model, std::filesystem::path folder)
      : model_(model), folder_(std::move(folder)) {}

  uint64_t disk_bytes(const HiddenStates::Shape& shape) const;
  // Takes the first sequences of some text through the whole source, and back.
  void measure(const CalibrationSet& sample, uint64_t seed, const RunOptions& run) const;
  // [outputs, outputs], or empty for a layer that is not measured.
  Tensor of(size_t block, const std::string& module) const;

 private:
  // How many outputs each has.
  std::map<std::string, size_t> measured_in(size_t block) const;
  std::filesystem::path file(size_t block, const std::string& name) const;

  void go_back(const StepBack& step) const;

  const Model& model_;
  std::filesystem::path folder_;
};

}  // namespace bitpress
