#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "io/file.h"

namespace bitpress {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

struct StoredTensor : TensorSpec {
  const File* file = nullptr;
  uint64_t offset = 0;  // from the start of the file
};

// The file's tensors in the order of their data, checked to cover the file exactly.
std::vector<StoredTensor> read_safetensors(const File& file);

// Everything that precedes the data of tensors stored back to back in this order.
std::string safetensors_header(std::span<const TensorSpec* const> tensors);

}  // namespace bitpress
