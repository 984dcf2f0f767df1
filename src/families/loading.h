#pragma once

#include <string_view>

namespace bitpress {

// What runtimes do with a model type's tensors as they load them.
struct Loading {
  // What transformers does with experts that are stored apart.
  enum class SeparateExperts { Load, LoadIfQuantized, LoadIfReplaced };

  SeparateExperts separate_experts = SeparateExperts::Load;
  std::string_view probed_leaf;  // layers whose `weight` the model's own code looks at
};

Loading loading_of(std::string_view model_type);

}  // namespace bitpress
