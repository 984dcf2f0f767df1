#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "containers/checkpoint.h"

namespace bitpress {

// How the decoder is put together, and what its modules are called. The defaults are Llama's. An
// empty name means that there is no such module.
struct DecoderStyle {
  std::string prefix = "model.";
  std::string embedding = "embed_tokens";
  std::string positions;  // a learned embedding
  std::string blocks = "layers";
  std::string final_norm = "norm";

  struct Norms {
    std::string before_attention = "input_layernorm";
    std::string before_mlp = "post_attention_layernorm";
    std::string after_attention, after_mlp;
  } norms;
  bool layer_norm = false;  // and not RMSNorm

  struct Attention {
    std::string module = "self_attn";
    std::string qkv;  // one layer in place of q_proj, k_proj and v_proj
    std::string out = "o_proj";
    bool head_norms = false;  // q_norm and k_norm
  } attention;

  struct Mlp {
    std::string gate = "gate_proj", up = "up_proj", down = "down_proj";
  } mlp;
};

// All that is known of a model type. table.cpp declares them; roles.h has what holds for any type.
struct Family {
  enum class Experts { OutputsFirst, InputsFirst, Interleaved };
  // What transformers does with experts that are stored apart.
  enum class SeparateExperts { Load, LoadIfQuantized, LoadIfReplaced };

  std::string_view types;  // with spaces between them; each may also end in "_text"

  bool conv1d = false;        // linear weights are stored [inputs, outputs]
  bool offset_norms = false;  // norms scale by 1 + weight
  bool tied_by_default = false;
  std::optional<Experts> experts;  // how fused 3-D experts lie, if known
  SeparateExperts separate_experts = SeparateExperts::Load;
  std::string_view base_prefix;  // what a checkpoint of the bare model leaves out of its names
  std::string_view probed_leaf;  // layers whose `weight` the model's own code looks at

  // The decoder's options that it takes from config.json, in the notation of config.h. A family
  // without any cannot be run.
  std::vector<std::string_view> options;
  DecoderStyle style;

  // Of one checkpoint.
  std::string model_type;
  std::string module_prefix;  // what its tensor names lack, and configs need
  std::optional<size_t> layers;
};

std::span<const Family> all_families();

// A type that the table lacks gets the defaults above.
Family family_of(const Checkpoint& checkpoint);

// The part of a config that describes the language model.
const Json& text_config(const Json& config);

}  // namespace bitpress
