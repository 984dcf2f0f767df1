#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

#include "bitpress/run.h"

namespace bitpress {

// The options' settings, with their defaults filled in from the machine.
size_t thread_count(const RunOptions& run);
uint64_t memory_budget(const RunOptions& run);

void warn(const RunOptions& run, const std::string& message);

// The same options, with callbacks that threads may call at once.
RunOptions serialized(RunOptions run);

// Reports one stage to `on_progress`. advance() may be called from any thread.
class Meter {
 public:
  Meter(const RunOptions& run, std::string_view stage, uint64_t total,
        std::string_view unit = "bytes", uint64_t done = 0);
  void advance(uint64_t amount);

 private:
  const RunOptions& run_;
  Progress progress_;
  std::mutex mutex_;
};

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
};

}  // namespace bitpress
