#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/steps.h"

namespace bitpress {

// What a `tokenizer.json` describes, in the order in which a text meets it.
struct TokenizerSpec {
  std::vector<AddedToken> added_tokens;
  std::vector<NormalizeStep> normalizers;
  std::vector<PreTokenizeStep> pre_tokenizers;
  Bpe model;
  std::vector<int32_t> ids_before;  // from the post-processor
  std::vector<int32_t> ids_after;
  std::vector<DecodeStep> decoders;
};

// Errors give the cause alone; the caller names the file.
TokenizerSpec read_tokenizer_spec(const std::filesystem::path& file);

}  // namespace bitpress
