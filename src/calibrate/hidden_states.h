#pragma once

#include <span>

#include "base/file.h"
#include "device/device.h"

namespace bitpress {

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
