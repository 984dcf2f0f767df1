#pragma once

#include "engine/rehearsal.h"
#include "engine/sample_text.h"

namespace bitpress {

constexpr std::string_view kWritingText = "writing text";  // the stage

// Refuses more tokens than a model could write in weeks.
void check_own_text(uint64_t tokens, std::string_view advice);

// What the model's own text starts with: what its tokenizer puts before a text, or else the
// config's first or last token. It may be empty.
std::vector<int32_t> opening_ids(const Model& model);

// Text that the model writes at temperature 1, each window from its own seed. All windows are
// written in one batch, or in as few as memory allows. They are kept in the user's cache for as
// long as the checkpoint's files do not change.
class OwnText {
 public:
  // The first `following` windows start with a piece of one that is `followed`, of the same length.
  OwnText(const Model& model, size_t count, size_t length, uint64_t seed,
          const Windows& followed = {}, size_t following = 0);

  Cost cost(const Rehearsal& rehearsal) const;  // nothing, if the cache has it
  Windows windows(const Rehearsal& rehearsal, const RunOptions& run) const;

 private:
  struct Batching {
    size_t at_once;
    uint64_t weight_bytes;
  };

  std::span<const int32_t> opening_of(size_t window) const;
  Precision precision() const;
  Cost step_cost(const Rehearsal& rehearsal, Batching batching, int steps) const;
  Batching choose_batching(const Rehearsal& rehearsal) const;
  std::vector<int32_t> cached_ids() const;  // empty if there are none

  const Model& model_;
  size_t count_, length_;
  uint64_t seed_;
  std::vector<int32_t> start_;
  Windows openings_;  // of the windows that follow others
  std::string cache_name_;
};

}  // namespace bitpress
