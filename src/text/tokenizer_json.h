#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "base/json.h"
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

}  // namespace bitpress
