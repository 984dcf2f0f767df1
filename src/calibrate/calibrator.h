#pragma once

#include <map>
#include <memory>

#include "calibrate/block.h"
#include "calibrate/calibration_set.h"
#include "stream/execute.h"

namespace bitpress {

// A method's work on the whole model, once every block has been fitted. `folder` is for scratch
// files.
class FinalStage {
 public:
  virtual ~FinalStage() = default;

  virtual std::string_view activity() const = 0;
  virtual uint64_t disk_bytes() const = 0;

  // In this order. run() goes on from the last state that an earlier run saved.
  virtual void start(const std::filesystem::path& folder, uint64_t seed,
                     const RunOptions& run) const = 0;
  virtual void keep(const Block& block, const std::filesystem::path& folder) const = 0;
  virtual void run(const PartialOutput& output, const RunOptions& run) const = 0;
};

// Takes calibration text through the source and the compressed model, a block at a time, and lets
// the plan's method make each block's layers.
class Calibrator {
 public:
  // Checks the model and the text, and does no other work.
  Calibrator(const Plan& plan, const RunOptions& run);

  // The disk that the hidden states need beside the output.
  uint64_t scratch_bytes() const;
  std::string description() const;
  // Those that are known before the work.
  std::vector<Fallback> planned_fallbacks() const;
  // Goes on after the last block that an earlier run finished. Gives the other fallbacks.
  std::vector<Fallback> run(const PartialOutput& output);

 private:
  using Counts = std::map<std::string, uint64_t>;

  void assign_jobs();
  // Nothing unless the method uses it.
  std::optional<Sensitivity> sensitivity(const std::filesystem::path& scratch) const;
  void start(const std::filesystem::path& scratch) const;
  void do_block(size_t index, const PartialOutput& output, const std::function<void()>& on_batch,
                Counts& fallbacks) const;
  Fallback fallback(const std::string& reason, uint64_t count) const;

  const Plan& plan_;
  const Method& method_;  // needs no data if only the cache's scales do
  const Calibration& settings_;
  const RunOptions& run_;
  std::unique_ptr<Device> device_;
  Model model_;
  CalibrationSet sample_;
  HiddenStates::Shape shape_;
  std::vector<BlockJobs> layers_, cache_scales_;  // of each block
  std::unique_ptr<FinalStage> final_stage_;
  size_t blocks_ = 0;     // up to the last with work
  uint64_t outside_ = 0;  // jobs that no block can do
};

}  // namespace bitpress
