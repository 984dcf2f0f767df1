#pragma once

#include <vector>

#include "base/file.h"
#include "device/device.h"

// A device's tensors in scratch files, as bare floats.

namespace bitpress {

inline void read_tensor(Device& device, const File& file, uint64_t offset, const Floats& to) {
  std::vector<float> values(to.rows * to.cols);
  file.read(offset, values.data(), values.size() * sizeof(float));
  device.upload(values.data(), to);
}

inline Tensor read_tensor(Device& device, const File& file, uint64_t offset, size_t rows,
                          size_t cols) {
  Tensor tensor = device.allocate(rows, cols);
  read_tensor(device, file, offset, tensor);
  return tensor;
}

inline void write_tensor(Device& device, const File& file, uint64_t offset, const Floats& from) {
  const std::vector<float> values = device.to_host(from);
  file.write(offset, values.data(), values.size() * sizeof(float));
}

}  // namespace bitpress
