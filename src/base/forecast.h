#pragma once

#include <optional>
#include <vector>

#include "base/run.h"

namespace bitpress {

// What a run is expected to take.
struct Forecast {
  struct Stage {
    std::string_view name;  // as its Meter has it
    double seconds = 0;
  };

  double seconds() const;
  void append(const Forecast& later);

  std::vector<Stage> stages;
  uint64_t peak_bytes = 0;
};

// Adds the whole run's progress to what its stages report, for as long as this lives.
class WholeProgress {
 public:
  explicit WholeProgress(RunOptions& run);
  WholeProgress(const WholeProgress&) = delete;

  // Reports it at once. Only the first call counts.
  void announce(const Forecast& forecast);
  const std::optional<Forecast>& forecast() const { return forecast_; }

 private:
  void report(Progress progress);
  double seconds_before(size_t stage) const;

  std::function<void(const Progress&)> listener_;
  std::optional<Forecast> forecast_;
  Stopwatch since_start_, since_step_;
  size_t stage_ = 0;
  std::optional<uint64_t> done_;  // of the stage, once it has begun
  // In the forecast's seconds: how far the run has come, and how much of that was done before it.
  double reached_ = 0;
  double skipped_ = 0;
};

}  // namespace bitpress
