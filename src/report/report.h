#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bitpress/evaluate.h"
#include "report/details.h"

namespace bitpress {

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
