#pragma once

#include "families/roles.h"
#include "formats/format.h"

namespace bitpress {

// Bits for each weight of the layers that a format compresses by default.
class BitCounter {
 public:
  explicit BitCounter(const Format* format)
      : scope_(format ? format->traits().scope : Scope::Linears) {}

  void add(const Layer& layer, const Role& role) {
    if (!role.is_usual_in(scope_)) return;
    weights_ += layer.rows * layer.cols;
    for (const Field& field : fields_of(layer)) {
      if (field.step_rows != Field::kWhole) bytes_ += field.bytes();
    }
  }

  uint64_t bytes() const { return bytes_; }
  double bits_per_weight() const { return bits_per_weight(bytes_); }
  // If the same layers took this much.
  double bits_per_weight(uint64_t bytes) const {
    return weights_ == 0 ? 0 : 8.0 * bytes / weights_;
  }

 private:
  Scope scope_;
  uint64_t bytes_ = 0;
  uint64_t weights_ = 0;
};

}  // namespace bitpress
