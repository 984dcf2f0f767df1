#pragma once

#include <string>
#include <string_view>

namespace bitpress {

// What runtimes do with a model type's tensors as they load them. Lists have spaces between their
// items. A rename is "old>new" for a part of a module's name, or "^old>new" for its start.
struct Loading {
  // What transformers does with experts that are stored apart.
  enum class SeparateExperts { Load, LoadIfQuantized, LoadIfReplaced };
  // How a plain checkpoint must hold experts that do not load apart.
  enum class Fusion { OutputsFirst, InputsFirst, Interleaved, AsLinears };

  std::string_view renames;        // transformers', applied in turn
  std::string_view vllm_renames;   // those that vLLM does not apply to patterns
  std::string_view other_linears;  // in float, and either not stored or not named like a layer
  std::string_view float_leaves;   // layers whose `weight` the model's own code looks at
  std::string_view towers;         // besides those whose names say that they are

  SeparateExperts separate_experts = SeparateExperts::Load;
  Fusion fusion = Fusion::OutputsFirst;
  bool keeps_experts_fused = false;  // no loader has a module for each, so they stay in float
  bool numbered_experts = false;     // w1, w3 and w2, where auto-round's loader wants gate_proj ...
  bool vllm_needs_numbers = false;   // ... and vLLM takes no other names
  bool vllm_needs_fused = false;

  // Its code touches layers' weights as it starts, so compressed-tensors must be decoded first.
  bool decodes_on_load = false;
  std::string_view fault;  // why transformers fails, in the formats where the tests found that
};

// A model with a tower takes what is said of experts from the type of its language model.
Loading loading_of(std::string_view model_type, std::string_view text_type = "");

std::string renamed(std::string module, std::string_view renames);

// Between "….experts.0.w1.…" and "….experts.0.gate_proj.…". Other names stay as they are.
std::string with_named_projections(std::string name);
std::string with_numbered_projections(std::string name);

}  // namespace bitpress
