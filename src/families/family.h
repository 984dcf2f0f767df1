#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "containers/checkpoint.h"
#include "families/loading.h"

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
  enum class Norm { Rms, Layer, LayerWithoutBias, LayerWithoutWeights } norm = Norm::Rms;

  // A norm of queries and keys: of each head with the same gains, with its own or with none, or of
  // all heads together.
  enum class QkNorm { None, Head, HeadOwnGains, HeadWithoutGains, Whole };

  struct Attention {
    std::string module = "self_attn";
    std::string qkv;  // one layer in place of q_proj, k_proj and v_proj
    std::string out = "o_proj";
    QkNorm qk_norm = QkNorm::None;
    std::string q_norm = "q_norm", k_norm = "k_norm";
    bool norms_after_rope = false;
    bool value_norm = false;  // of each head, without gains
    bool sinks = false;
    bool fused_delta_net = false;  // in_proj_qkvz and in_proj_ba
  } attention;

  struct Mlp {
    std::string module = "mlp";
    std::string gate = "gate_proj", up = "up_proj", down = "down_proj";
    bool fused = false;  // `up` gives the gates and then its own outputs
  } mlp;

  struct Mixture {
    std::string shared = "mlp.shared_experts";  // an MLP that every token goes to
    std::string shared_gate;                    // which this may weigh
    bool choice_bias = false;    // e_score_correction_bias steers the choice, but not the shares
    bool weighs_inputs = false;  // a share scales an expert's input, and not its output
    bool beside_mlp = false;     // as in Gemma 4: both run, each between norms of its own
  } mixture;

  bool layer_scalars = false;  // each block's output is multiplied by its layer_scalar
};

// All that is known of a model type. table.cpp declares them; roles.h has what holds for any type.
struct Family {
  enum class Experts { OutputsFirst, InputsFirst, Interleaved };

  std::string_view types;  // with spaces between them; each may also end in "_text"

  bool conv1d = false;        // linear weights are stored [inputs, outputs]
  bool offset_norms = false;  // norms scale by 1 + weight
  bool tied_by_default = false;
  std::optional<Experts> experts;  // how fused 3-D experts lie, if known
  std::string_view base_prefix;    // what a checkpoint of the bare model leaves out of its names

  // The decoder's options that it takes from config.json, in the notation of config.h. A family
  // without any cannot be run.
  std::vector<std::string_view> options;
  DecoderStyle style;
  bool wraps_text = false;  // the type of its text_config gives the rest, under these options

  // Of one checkpoint.
  std::string model_type;
  std::string text_type;  // that of its language model
  Loading loading;
  std::string module_prefix;  // what its tensor names lack, and configs need
  std::optional<size_t> layers;
};

std::span<const Family> all_families();

// A type that the table lacks gets the defaults above.
Family family_of(const Checkpoint& checkpoint);
Family family_named(std::string_view type);

// The part of a config that describes the language model.
const Json& text_config(const Json& config);

}  // namespace bitpress
