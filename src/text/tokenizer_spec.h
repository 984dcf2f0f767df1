#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "base/json.h"
#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/steps.h"
#include "text/vocabulary.h"

namespace bitpress {

// The two large tables of a `tokenizer.json`, which take several times the memory as a Json tree.
struct BpeTables {
  StringList tokens;
  std::vector<int32_t> ids;
  StringList merges;  // a left and a right token for each
};

// Returns the tree, in which `model.vocab` and `model.merges` are empty.
Json parse_tokenizer_json(const std::filesystem::path& file, BpeTables& tables);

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
