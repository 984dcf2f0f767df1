#pragma once

#include <span>
#include <vector>

#include "base/file.h"
#include "device/device.h"

namespace bitpress {
// A device's tensors in scratch files, as bare floats.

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

// What the calibration text has become between two blocks. It is kept in a file, which lets a run
// resume, and also on the device if there is room.
class HiddenStates {
 public:
  struct Shape {
    size_t sequences = 0;
    size_t length = 0;
    size_t hidden = 0;
    bool resident = false;

    uint64_t sequence_bytes() const { return length * hidden * sizeof(float); }
    // Each side of a block has its inputs, its states after attention, and its outputs.
    uint64_t working_bytes() const { return 6 * sequences * sequence_bytes(); }
  };

  // A file that exists is read, unless the states are `fresh` and yet to be put.
  HiddenStates(Device& device, const std::filesystem::path& path, const Shape& shape, bool fresh);

  const Shape& shape() const { return shape_; }
  const File& file() const { return file_; }
  // A row for each token.
  Tensor get(std::span<const size_t> sequences) const;
  void put(size_t first_sequence, const Tensor& states);

 private:
  Device& device_;
  Shape shape_;
  File file_;
  Tensor resident_;
};

}  // namespace bitpress
