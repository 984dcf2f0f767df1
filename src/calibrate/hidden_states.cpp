#include "calibrate/hidden_states.h"

namespace bitpress {
namespace {

void read_sequence(Device& device, const File& file, size_t sequence, const Floats& to) {
  std::vector<float> values(to.rows * to.cols);
  const size_t bytes = values.size() * sizeof(float);
  file.read(sequence * bytes, values.data(), bytes);
  device.upload(values.data(), to);
}

}  // namespace

HiddenStates::HiddenStates(Device& device, const std::filesystem::path& path, const Shape& shape,
                           bool fresh)
    : device_(device), shape_(shape), file_(path, fresh ? File::Mode::Write : File::Mode::Read) {
  if (!shape.resident) return;
  resident_ = device.allocate(shape.sequences * shape.length, shape.hidden);
  for (size_t i = 0; !fresh && i < shape.sequences; ++i)
    read_sequence(device, file_, i, resident_.row_range(i * shape.length, shape.length));
}

Tensor HiddenStates::get(std::span<const size_t> sequences) const {
  const size_t length = shape_.length;
  Tensor states = device_.allocate(sequences.size() * length, shape_.hidden);
  for (size_t i = 0; i < sequences.size(); ++i) {
    const Floats to = states.row_range(i * length, length);
    if (resident_) {
      device_.copy(resident_.row_range(sequences[i] * length, length), to);
    } else {
      read_sequence(device_, file_, sequences[i], to);
    }
  }
  return states;
}

void HiddenStates::put(size_t first_sequence, const Tensor& states) {
  const std::vector<float> values = device_.to_host(states);
  const uint64_t offset = first_sequence * shape_.sequence_bytes();
  file_.write(offset, values.data(), values.size() * sizeof(float));
  file_.start_writeback(offset, values.size() * sizeof(float));
  if (resident_)
    device_.copy(states, resident_.row_range(first_sequence * shape_.length, states.rows));
}

}  // namespace bitpress
