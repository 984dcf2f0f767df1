#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bitpress/evaluate.h"
#include "engine/score.h"
#include "text/tokenizer.h"

namespace bitpress {
// What only the report shows.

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

struct Report {
  struct Checkpoint {
    std::string name;
    Inspection inspection;
  };

  Checkpoint model;
  std::optional<Checkpoint> source;
  std::string text;  // the file's name; empty for the source's own text
  Evaluation evaluation;
  std::vector<LayerLoss> layers;
  std::vector<float> kl;  // of each token
  std::vector<Passage> passages;
  std::optional<BudgetFit> budget;  // if the model was mixed to one
};

// One self-contained page.
std::string to_html(const Report& report);

}  // namespace bitpress
