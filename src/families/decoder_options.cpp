#include "families/decoder_options.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace bitpress {
namespace {

ActivationKind read_activation(Config& config, const DecoderStyle::Mlp& mlp) {
  const std::string name = config.word("hidden_act", "silu");
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast" ||
      (name == "gelu" && config.flag("gelu_means_tanh")))
    return ActivationKind::GeluTanh;
  if (mlp.gate.empty() && !mlp.fused && (name == "gelu" || name == "relu2"))
    return name == "gelu" ? ActivationKind::Gelu : ActivationKind::SquaredRelu;
  if (name != "silu" && name != "swish")
    config.refuse("hidden_act",
                  "bitpress knows silu and GELU's tanh form, and without a gate gelu and relu2");
  return ActivationKind::Silu;
}

MixtureOptions read_mixture(Config& config) {
  MixtureOptions mixture{config.size("num_experts"), config.size("num_experts_per_tok"),
                         config.size("moe_intermediate_size")};
  mixture.shared_width =
      config.whole("shared_expert_intermediate_size")
          .value_or(config.whole("n_shared_experts").value_or(0) * mixture.width);
  mixture.sigmoid = config.flag("sigmoid_scores");
  const std::string scoring = mixture.sigmoid ? "sigmoid" : "softmax";
  if (config.word("scoring_func", scoring) != scoring)
    config.refuse("scoring_func", "this family has only " + scoring);
  mixture.renormalize = config.flag("norm_topk_prob");
  mixture.scale = config.number("routed_scaling_factor", 1);
  const std::string method = config.word("topk_method", "noaux_tc");
  if (method != "greedy") {
    mixture.groups = config.whole("n_group", 1).value_or(1);
    mixture.chosen_groups = config.whole("topk_group", 1).value_or(1);
    mixture.best_of_group = method == "group_limited_greedy" ? 1 : 2;
  }
  if (method != "greedy" && method != "group_limited_greedy" && config.has("topk_method"))
    config.refuse("topk_method", "this family has greedy and group_limited_greedy");
  if (mixture.experts % mixture.groups != 0 || mixture.chosen_groups > mixture.groups)
    config.refuse("n_group", "it must divide the experts, and be at least topk_group");
  if (mixture.chosen > mixture.experts / mixture.groups * mixture.chosen_groups)
    config.refuse("num_experts_per_tok", "there are fewer experts");
  return mixture;
}

// Which blocks have experts. Families say that in many ways.
std::vector<bool> read_sparse_layers(Config& config, size_t count) {
  const bool any = config.declares("num_experts") && config.whole("num_experts") != 0 &&
                   config.flag("enable_moe_block", true);
  const size_t first = config.whole("first_k_dense_replace").value_or(0);
  const size_t last = config.whole("moe_layer_end_index").value_or(count);
  const size_t step = config.whole("decoder_sparse_step", 1).value_or(1);
  const std::vector<size_t> dense = config.wholes("mlp_only_layers");
  const std::vector<size_t> listed = config.wholes("moe_layers");
  const std::vector<std::string> types = config.words("mlp_layer_types");
  std::vector<bool> is_sparse(count);
  for (size_t i = 0; any && i < count; ++i) {
    is_sparse[i] =
        i >= first && i <= last && (i + 1) % step == 0 && std::ranges::count(dense, i) == 0;
    if (config.has("moe_layers")) is_sparse[i] = std::ranges::count(listed, i) > 0;
    if (i < types.size()) is_sparse[i] = types[i] == "sparse";
  }
  return is_sparse;
}

void read_mlps(Config& config, DecoderOptions& decoder) {
  const std::vector<bool> is_sparse = read_sparse_layers(config, decoder.layers.size());
  std::optional<size_t> usual_width = config.whole("mlp_ratio");
  if (usual_width) *usual_width *= decoder.hidden;
  for (size_t i = 0; i < decoder.layers.size(); ++i) {
    BlockOptions& block = decoder.layers[i];
    if (is_sparse[i]) block.mixture = read_mixture(config);
    if (!block.mixture || decoder.mixture.beside_mlp)
      block.mlp_width = config.size("intermediate_size", usual_width);
    if (block.attention.sharing == AttentionOptions::Sharing::Reuses &&
        config.flag("use_double_wide_mlp"))
      block.mlp_width *= 2;
  }
}

void read_scales(Config& config, DecoderOptions& decoder) {
  decoder.embedding_scale = config.flag("scale_embedding")
                                ? std::sqrt(static_cast<float>(decoder.hidden))
                                : config.number("embedding_multiplier", 1);
  decoder.residual_scale = config.number("residual_multiplier", 1);
  decoder.logit_scale = config.number("logit_scale", 1) / config.number("logits_scaling", 1);
  decoder.logit_cap = config.number("final_logit_softcapping", 0);
  decoder.swiglu_limit = config.number("swiglu_limit", 0);
  decoder.swiglu_alpha = config.number("swiglu_alpha", 1);
  decoder.epsilon = config.number("rms_norm_eps", 1e-6);
}

}  // namespace

MixtureNames find_mixture_names(const std::function<bool(const std::string&)>& has) {
  MixtureNames names;
  for (const std::string parent : {"mlp.", "block_sparse_moe.", "feed_forward.", ""}) {
    for (const char* leaf : {"gate", "gate.wg", "router", "router.layer", "router.proj"}) {
      if (has(parent + leaf + ".weight")) names.router = parent + leaf;
    }
    for (const char* holder : {"", "gate.", "moe_statics.", "gate.moe_statics."}) {
      if (const std::string name = parent + holder + "e_score_correction_bias"; has(name))
        names.choice_bias = name;
    }
    if (has(parent + "experts.0.up_proj.weight")) names.experts = {parent + "experts"};
    if (has(parent + "experts.0.w3.weight")) names.experts = {parent + "experts", "w1", "w3", "w2"};
  }
  if (names.choice_bias.empty()) names.choice_bias = names.router + ".e_score_correction_bias";
  return names;
}

DecoderOptions read_decoder_options(const Family& family, const Checkpoint& checkpoint) {
  return read_decoder_options(family, checkpoint.config(), checkpoint.config_path());
}

DecoderOptions read_decoder_options(const Family& family, const Json& json, const fs::path& file) {
  Config config(text_config(json), file, family.options);
  DecoderOptions decoder{family.style};
  decoder.layers.resize(config.size("num_hidden_layers"));
  decoder.hidden = config.size("hidden_size");
  decoder.longest_context = config.whole("max_position_embeddings", 2).value_or(1 << 17);
  decoder.layer_input_size = config.whole("hidden_size_per_layer_input").value_or(0);
  decoder.state_width = decoder.hidden + (decoder.layer_input_size > 0 ? 1 : 0);
  decoder.norm_offset = family.offset_norms ? 1 : 0;
  decoder.activation = read_activation(config, decoder.mlp);
  decoder.attention_bias = config.flag("attention_bias");
  decoder.mlp_bias = config.flag("mlp_bias");
  decoder.parallel = config.flag("use_parallel_residual");
  if (decoder.parallel) decoder.norms.before_mlp.clear();
  if (!config.flag("use_post_norm", true))
    decoder.norms.after_attention = decoder.norms.after_mlp = "";
  if (config.word("use_bidirectional_attention", "vision") != "vision")
    config.refuse("use_bidirectional_attention", "bitpress runs only causal attention");
  read_scales(config, decoder);
  read_token_mixers(config, decoder);
  read_mlps(config, decoder);
  config.refuse_unread();
  decoder.faults = config.faults();
  return decoder;
}

}  // namespace bitpress
