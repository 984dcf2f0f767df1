#pragma once

#include <vector>

#include "bitpress/evaluate.h"
#include "engine/rehearsal.h"
#include "engine/sample_text.h"

namespace bitpress {

// A figure for each token but the first of each window, from the tokens before it.
struct Scores {
  size_t per_window = 0;
  std::vector<float> loss;  // in nats

  // These are empty without a source.
  std::vector<float> source_loss;
  std::vector<float> kl;
  std::vector<float> agrees;  // 1 where both models like the same token best
  std::vector<double> block_errors;
};

// The least that score() takes, for windows of this length.
Cost scoring_cost(const Rehearsal& rehearsal, std::span<const Model> models, const Model* source,
                  size_t length);

// Runs the models, of which the rehearsal has the first, and their source if there is one, over
// some thousands of tokens at a time. It holds one block, or one slice of each head.
std::vector<Scores> score(const Rehearsal& rehearsal, std::span<const Model> models,
                          const Model* source, const Windows& windows, const RunOptions& run);

// The figures that the scores alone give.
Evaluation summarize(const Scores& scores);

}  // namespace bitpress
