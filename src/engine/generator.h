#pragma once

#include <span>
#include <vector>

#include "base/random.h"
#include "engine/weight_store.h"

namespace bitpress {

// Runs a model a few tokens at a time, remembering the earlier ones. Weights stay loaded as far as
// `weight_bytes` allows, and the others are read again for each step.
class Generator {
 public:
  Generator(const Model& model, uint64_t weight_bytes, Precision precision = Precision::Exact)
      : model_(model), store_(model, weight_bytes), precision_(precision) {}

  uint64_t kept_bytes() const { return store_.kept_bytes(); }

  // Forgets all tokens. Only a rehearsal starts at a later `position`.
  void start(size_t sequences, size_t capacity, size_t position = 0);
  // Takes the same number of new tokens for each sequence, and gives the logits after its last:
  // [sequences, vocabulary].
  Tensor step(std::span<const int32_t> ids);

 private:
  const Model& model_;
  WeightStore store_;
  Precision precision_;
  std::vector<BlockMemory> memories_;
  Batch batch_;
};

// A token for each row of logits, which are overwritten: drawn with the row's generator, or at
// temperature 0 the likeliest.
std::vector<int32_t> draw_tokens(const Model& model, const Tensor& logits, double temperature,
                                 std::span<Random> generators);

// The ids that the model's configs give under a key such as "eos_token_id".
std::vector<int32_t> special_tokens(const Model& model, std::string_view key);

[[noreturn]] void fail_not_finite(const Model& model);

}  // namespace bitpress
