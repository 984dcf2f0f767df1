#pragma once

#include <atomic>
#include <mutex>

#include "plan/plan.h"

namespace bitpress {

// The largest magnitude among weights that share a scale. It is measured when it is first asked
// for, so that the page cache still has the weights when they are rounded. Threads that ask at the
// same time share the work.
class SharedRange {
 public:
  void add(const TensorView& weights);
  // Not finite if a weight is not, which is then the `culprit`.
  float largest(const Weight*& culprit);

 private:
  struct Piece {
    TensorView rows;
    std::optional<float> largest;
    std::mutex mutex;

    float measure();
  };

  std::vector<std::unique_ptr<Piece>> pieces_;
  std::atomic<size_t> next_ = 0;
};

// Runtimes keep one tensor-wide scale for the layers that they fuse, which have this name in
// common. Each expert has its own.
std::string sharers_name(const std::string& module);

// Gives a range to each job whose scheme has such a scale.
void share_ranges(Plan& plan);

}  // namespace bitpress
