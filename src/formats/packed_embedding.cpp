#include "formats/packed_embedding.h"

#include <algorithm>

#include "base/error.h"

namespace bitpress {
namespace {

constexpr std::string_view kPackedEmbeddingTypes[] = {
    "gemma3_text", "granite", "llama", "mistral", "phi3", "qwen2", "qwen3", "qwen3_moe"};

}  // namespace

bool takes_packed_embedding(const Family& family) {
  return std::ranges::count(kPackedEmbeddingTypes, family.model_type) > 0;
}

std::string types_with_packed_embeddings() {
  return fmt::format("{}", fmt::join(kPackedEmbeddingTypes, ", "));
}

}  // namespace bitpress
