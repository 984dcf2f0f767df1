#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "containers/container.h"

// GGUF's files. Shapes are in the usual order here, and reversed only in the header. A tensor of
// blocks is U8, with the bytes of a row as its last side.
//
// Metadata is an object from keys to values. When it is written, an unsigned number is a u32, a
// signed one an i32, and a real one an f32; a list goes by its first item.

namespace bitpress {

struct GgufContents {
  Json metadata;                      // its strings need not be valid UTF-8
  std::vector<StoredTensor> tensors;  // in the order of their data, which lies within the file
};

GgufContents read_gguf(const File& file);
// False for what is no plain file, or cannot be read.
bool starts_as_gguf(const std::filesystem::path& path);

// Gives each tensor its position, in their order. The files are STEM.gguf, or llama.cpp's splits.
std::vector<OutputFile> lay_out_gguf(std::span<OutputTensor> tensors, const Json& metadata,
                                     const std::string& stem, uint64_t max_split_size);

constexpr size_t kGgufAlignment = 32;  // each tensor is padded to this

}  // namespace bitpress
