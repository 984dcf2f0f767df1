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

// The same tree and tables from a GGUF file's metadata.
Json parse_gguf_tokenizer(const Json& metadata, BpeTables& tables);

// The ids that the post-processor puts around a text.
struct Surround {
  std::vector<int32_t> before;
  std::vector<int32_t> after;
};

// What a `tokenizer.json` describes, in the order in which a text meets it.
struct TokenizerSpec {
  std::vector<AddedToken> added_tokens;
  std::vector<NormalizeStep> normalizers;
  std::vector<PreTokenizeStep> pre_tokenizers;
  Bpe model;
  Surround surround;
  std::vector<DecodeStep> decoders;
};

// Errors give the cause alone; the caller names the file.
TokenizerSpec read_tokenizer_spec(const std::filesystem::path& file);

// Its parts, for those who do not run the tokenizer.
void check_bpe_model(const Json& json, const BpeTables& tables);
std::vector<AddedToken> read_added_tokens(const Json& list, const Vocabulary& vocabulary);
Surround read_surround(const Json& post_processor);
// A component, or each one of a Sequence, whose list is the member `list`.
std::vector<const Json*> sequence_items(const Json& json, std::string_view list);

}  // namespace bitpress
