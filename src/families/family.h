#pragma once

#include <optional>
#include <string>

#include "base/json.h"
#include "containers/checkpoint.h"

namespace bitpress {

// What a model's family changes about the meaning of its tensors.
struct Family {
  enum class Experts { OutputsFirst, InputsFirst, Interleaved };

  // What transformers does with experts that are stored apart.
  enum class SeparateExperts { Load, LoadIfQuantized, LoadIfReplaced };

  SeparateExperts separate_experts = SeparateExperts::Load;
  std::string model_type;
  bool conv1d = false;             // linear weights are stored [inputs, outputs]
  bool offset_norms = false;       // norms scale by 1 + weight
  std::optional<Experts> experts;  // how fused 3-D experts lie, if known
  std::string module_prefix;       // what this checkpoint's tensor names lack, and configs need
  std::string_view probed_leaf;    // layers whose `weight` the model's own code looks at
  std::optional<size_t> layers;

  // Its tensors have the usual names and shapes, so they can be held against its config.
  bool is_known = false;
  bool head_norms = false;     // q_norm and k_norm
  bool gated_queries = false;  // q_proj also gives a gate for each output
  bool tied_by_default = false;
};

// A family that the table lacks gets the defaults above.
Family family_of(const Checkpoint& checkpoint);

// The part of a config that describes the language model.
const Json& text_config(const Json& config);

}  // namespace bitpress
