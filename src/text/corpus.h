#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "bitpress/run.h"

namespace bitpress {

// The first `most` token ids of a text, JSONL or JSON file or pipe, which is read little further
// than they need. If they will be cut into windows of `window` ids, each window that starts in text
// gets the tokenizer's start token; no other special token is added. The tokenizer is opened only
// if the file holds text. An id that is not below `vocabulary` is an Error.
std::vector<int32_t> read_corpus(const std::filesystem::path& file,
                                 const std::filesystem::path& tokenizer_file, size_t vocabulary,
                                 size_t most, size_t window = 0, const RunOptions& run = {});

}  // namespace bitpress
