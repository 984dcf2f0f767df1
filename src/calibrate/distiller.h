#pragma once

#include "calibrate/calibration_set.h"
#include "calibrate/scale_store.h"
#include "stream/execute.h"

namespace bitpress {

// Tunes the scales of all blocks together, on the KL from the source's predictions. Each step takes
// one window forward and back, a block at a time, so memory does not grow with the model's depth.
class Distiller {
 public:
  Distiller(const Model& model, const std::vector<ScaleStore::Jobs>& blocks,
            const CalibrationSet& sample);

  bool has_work() const;
  uint64_t disk_bytes() const;

  // In this order. `folder` is for scratch files.
  void start(const std::filesystem::path& folder, uint64_t seed, const RunOptions& run) const;
  void keep(const Block& block, const std::filesystem::path& folder) const;
  // Goes on from the last state that an earlier run saved. Writes the layers again if they now do
  // better on windows that no step has seen.
  void run(const PartialOutput& output, const RunOptions& run) const;

 private:
  class Session;

  Windows fresh_text(size_t count, uint64_t seed, RunOptions run) const;

  const Model& model_;
  ScaleStore store_;
  const CalibrationSet& sample_;
};

}  // namespace bitpress
