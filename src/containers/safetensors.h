#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "containers/container.h"

namespace bitpress {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr size_t kMaxTensors = 1'000'000;          // in a checkpoint

// The two halves of safetensors_container().
std::vector<StoredTensor> read_safetensors(const File& file, size_t known = 0);
std::vector<OutputFile> lay_out_safetensors(std::span<const OutputTensor> tensors,
                                            const std::string& stem, uint64_t max_shard_size);

}  // namespace bitpress
