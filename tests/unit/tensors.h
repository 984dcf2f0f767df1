#pragma once

#include <random>
#include <vector>

#include "device/device.h"

namespace bitpress {

inline Tensor random_tensor(Device& device, size_t rows, size_t cols, std::mt19937& random) {
  std::normal_distribution<float> normal;
  std::vector<float> values(rows * cols);
  for (float& value : values) value = normal(random);
  return device.from_host(values, cols);
}

}  // namespace bitpress
