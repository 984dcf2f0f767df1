#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/plan.h"
#include "plan/request.h"

namespace bitpress {

// Layers that must share a scheme, and the schemes that they can take.
struct LayerSet {
  struct Option {
    std::optional<Scheme> scheme;  // unset: they stay in float
    int64_t bytes = 0;
    int64_t counted_bytes = 0;  // towards the bits per weight
    double loss = 0;
  };

  std::string name;
  std::vector<const Job*> jobs;
  std::vector<Option> options;  // empty if no kernel takes their shapes
};

// The layers that `plan` quantizes, with the request's options or the format's usual ones.
std::vector<LayerSet> list_layer_sets(const Plan& plan, const Request& request);

// Leaves out the widths below 4 bits, wherever that leaves an option.
std::vector<LayerSet> without_narrow_options(std::vector<LayerSet> sets);

}  // namespace bitpress
