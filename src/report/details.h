#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/score.h"
#include "text/tokenizer.h"

// What only the report shows.

namespace bitpress {

// A linear layer, or the same layer of all a block's experts.
struct LayerLoss {
  size_t block = 0;
  std::string name;  // within the block
  std::string storage;
  double bits_per_weight = 0;
  std::optional<double> relative_error;  // of the weights, if there is a source
};

std::vector<LayerLoss> measure_layers(const Model& model, const Model* source);

struct Passage {
  struct Token {
    std::string text;  // empty if it ends inside a character
    double kl = 0;
  };

  size_t first_token = 0;  // its place in the text
  double kl_mean = 0;
  std::vector<Token> tokens;
};

// Those with the highest KL, the worst first. Without a tokenizer their tokens are numbers.
std::vector<Passage> worst_passages(const Scores& scores, const Windows& windows,
                                    const Tokenizer* tokenizer);

}  // namespace bitpress
