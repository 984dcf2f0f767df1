#pragma once

#include <vector>

#include "decoder/config.h"
#include "device/device.h"

namespace bitpress {

// The angles of rotary positions.
class Rope {
 public:
  struct Defaults {
    double theta = 10000;
    double share = 1;  // of a head's channels that turn
  };

  Rope() = default;
  // From `rope_parameters`, or the older `rope_theta` and `rope_scaling`. A family with a rope for
  // each kind of layer names the kind.
  Rope(Config& config, size_t head_size, Defaults defaults, std::string_view layer_type = "");
  // With no scaling.
  Rope(double theta, size_t channels);

  // For kernels::Rotate.
  Tensor table(Device& device, size_t first_position, size_t count) const;

 private:
  void scale(Config& options, double theta, size_t longest);

  std::vector<float> frequencies_;
  float magnitude_ = 1;
  mutable std::vector<float> table_;  // as far as it has been needed
};

}  // namespace bitpress
