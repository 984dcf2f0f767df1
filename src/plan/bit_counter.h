#pragma once

#include "formats/format.h"
#include "plan/roles.h"

namespace bitpress {

// Bits for each weight of the layers that a format compresses by default.
class BitCounter {
 public:
  explicit BitCounter(const Format* format)
      : scope_(format ? format->traits().scope : Format::Scope::Linears) {}

  void add(const Layer& layer, const Role& role) {
    if (!role.is_usual_in(scope_)) return;
    weights_ += layer.rows * layer.cols;
    for (const Part& part : parts_of(layer)) {
      if (part.step_rows != Part::kWhole) bytes_ += part.bytes();
    }
  }

  uint64_t bytes() const { return bytes_; }
  double bits_per_weight() const { return bits_per_weight(bytes_); }
  // If the same layers took this much.
  double bits_per_weight(uint64_t bytes) const {
    return weights_ == 0 ? 0 : 8.0 * bytes / weights_;
  }

 private:
  Format::Scope scope_;
  uint64_t bytes_ = 0;
  uint64_t weights_ = 0;
};

}  // namespace bitpress
