#pragma once

#include <vector>

#include "families/config.h"

namespace bitpress {

// The angles of rotary positions.
class Rope {
 public:
  // From `rope_parameters`, or the older `rope_theta` and `rope_scaling`. A family with a rope for
  // each kind of layer names the kind.
  Rope(Config& config, size_t head_size, std::string_view layer_type);
  Rope(double theta, size_t channels);  // with no scaling

  // For each position, the cosines and then the sines. It lasts until the next call.
  std::span<const float> table(size_t first_position, size_t count) const;

 private:
  void scale(Config& options, double theta, size_t longest);

  std::vector<float> frequencies_;
  float magnitude_ = 1;
  mutable std::vector<float> table_;  // as far as it has been needed
};

}  // namespace bitpress
