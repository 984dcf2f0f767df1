#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "base/json.h"
#include "bitpress/run.h"

namespace bitpress::cli {

// Standard error: progress, warnings and errors.
class Console {
 public:
  Console() = default;
  explicit Console(Json& result)
      : json(true), quiet(true), result_(&result) {}  // which gets the JSON

  bool json = false;
  bool quiet = false;

  void attach(RunOptions& run);
  void print_json(const Json& value) const;
  void error(std::string_view message) const;
  void end_progress() const;  // call before printing a result

 private:
  using Clock = std::chrono::steady_clock;

  void show(const Progress& progress);

  Json* result_ = nullptr;
  std::string stage_;
  uint64_t done_at_start_ = 0;
  Clock::time_point start_;
  Clock::time_point shown_;
  mutable bool line_open_ = false;
};

// "0.42 s", "3 min 05 s", "2 h 10 min"
std::string format_duration(double seconds);

}  // namespace bitpress::cli
