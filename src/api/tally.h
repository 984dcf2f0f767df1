#pragma once

#include <filesystem>

#include "base/error.h"
#include "bitpress/inspect.h"
#include "plan/plan.h"

namespace bitpress {

// Bits for each weight of the layers that a format compresses by default.
class BitCounter {
 public:
  explicit BitCounter(const Format* format)
      : scope_(format ? format->traits().scope : Format::Scope::Linears) {}
  void add(const Layer& layer, const Role& role);
  double bits_per_weight() const { return weights_ == 0 ? 0 : 8.0 * bytes_ / weights_; }

 private:
  Format::Scope scope_;
  uint64_t bytes_ = 0;
  uint64_t weights_ = 0;
};

// All that the plan alone can tell.
Summary summarize(const Plan& plan, bool list_tensors);

Inspection inspect_source(const Source& source);

// Runs an API call, so that the standard library's file errors become ours.
template <class Call>
auto with_file_errors(const Call& call) {
  try {
    return call();
  } catch (const fs::filesystem_error& error) {
    fail_file(error.path1(), "{}; check the path and its permissions", error.code().message());
  }
}

}  // namespace bitpress
