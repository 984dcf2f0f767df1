#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "io/file.h"

namespace bitpress {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr size_t kMaxTensors = 1'000'000;          // in a checkpoint

struct StoredTensor : TensorSpec {
  const File* file = nullptr;
  uint64_t offset = 0;  // from the start of the file
};

bool same_bytes(const StoredTensor& a, const StoredTensor& b);

// The file's tensors in the order of their data, checked to cover the file exactly. `known` counts
// those of the checkpoint's other files.
std::vector<StoredTensor> read_safetensors(const File& file, size_t known = 0);

// Everything that precedes the data of tensors stored back to back in this order.
std::string safetensors_header(std::span<const TensorSpec* const> tensors);

}  // namespace bitpress
