#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

// A GGUF file names its byte-level pre-tokenizer, and llama.cpp keeps the patterns. Errors give the
// cause alone.
namespace bitpress {

struct NamedPatterns {
  std::vector<std::string_view> names;  // llama.cpp splits alike for all; the first is written
  std::vector<std::string> patterns;    // each splits what the one before has left
  bool ignore_merges = false;
};

// For the `pre_tokenizer` of a tokenizer.json. An unknown one is an Error that shows it.
std::string_view gguf_pre_tokenizer_name(const Json& pre_tokenizer, bool ignore_merges);

const NamedPatterns& gguf_patterns_named(std::string_view name);
Json pre_tokenizer_json(const NamedPatterns& named);

}  // namespace bitpress
