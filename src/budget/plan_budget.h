#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "bitpress/run.h"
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

// By layer name, the KL at the model's output that comes from rounding it to its probe_scheme().
using Influence = std::unordered_map<std::string, double>;

Scheme probe_scheme(size_t cols);
// For GGUF, the type that stands for the other layers while each is measured: one of three, by the
// budget, so that budgets of a kind share a measurement. Otherwise null.
const BlockType* background_type(const Request& request, const Plan& plan);

// Gives each option its loss: for each layer, the relative squared error of its weights, times what
// such an error costs there. Where `influence` does not tell, the layer's role does; the result
// counts those layers.
uint64_t predict_losses(const Source& source, std::span<LayerSet> sets, const Influence& influence,
                        const RunOptions& run);

// The plan whose mix of schemes has the least predicted loss within the request's budget.
// `lay_out` tells what a plan's folder takes. `measure` may be empty, and is called only once the
// budget is known to be possible, with a plan of the same layers.
Plan plan_budget(const Source& source, const Request& request, const RunOptions& run,
                 const std::function<void(Plan&)>& lay_out,
                 const std::function<Influence(const Plan&)>& measure);

}  // namespace bitpress
