#include "families/decoder_options.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace bitpress {
namespace {

ActivationKind read_activation(Config& config) {
  const std::string name = config.word("hidden_act", "silu");
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") return ActivationKind::GeluTanh;
  if (name != "silu" && name != "swish")
    config.refuse("hidden_act", "bitpress knows silu, gelu_new and gelu_pytorch_tanh");
  return ActivationKind::Silu;
}

AttentionOptions read_attention(Config& config, size_t hidden) {
  AttentionOptions attention{.heads = config.size("num_attention_heads")};
  attention.key_heads = config.size("num_key_value_heads", attention.heads);
  attention.head_size = config.size("head_dim", hidden / attention.heads);
  if (config.flag("scale_attn_weights", true))
    attention.scale = static_cast<float>(
        1 / std::sqrt(config.number("query_pre_attn_scalar", attention.head_size)));
  attention.gated = config.flag("attn_output_gate");
  if (attention.heads % attention.key_heads != 0)
    config.refuse("num_key_value_heads", "it must divide num_attention_heads");
  if (!config.declares("head_dim") && hidden % attention.heads != 0)
    config.refuse("num_attention_heads", "it must divide the hidden size");
  if (!config.declares("rope_theta")) return attention;
  if (attention.head_size % 2 != 0) config.refuse("head_dim", "it must be even");
  attention.rope = std::make_shared<Rope>(
      config, attention.head_size, config.declares("rope_local_base_freq") ? "full_attention" : "");
  return attention;
}

// From `layer_types`, or else from the rule that older configs imply.
std::vector<std::string> read_layer_types(Config& config, size_t count) {
  std::vector<std::string> types = config.words("layer_types");
  if (!types.empty() && types.size() < count) config.refuse("layer_types", "the list is too short");
  const size_t period =
      config.size("full_attention_interval", config.size("sliding_window_pattern", 1));
  const size_t first_sliding = config.whole("max_window_layers").value_or(count);
  for (size_t i = types.size(); i < count; ++i) {
    const bool is_full =
        (i + 1) % period == 0 && (i < first_sliding || !config.declares("sliding_window"));
    types.emplace_back(is_full                             ? "full_attention"
                       : config.declares("sliding_window") ? "sliding_attention"
                                                           : "linear_attention");
  }
  return types;
}

// The attention of the layers that see only a window.
AttentionOptions read_sliding(Config& config, AttentionOptions attention) {
  const size_t window = config.whole("sliding_window", 1).value_or(SIZE_MAX);
  if (config.flag("use_sliding_window", true) && !config.is_null("sliding_window"))
    attention.window = window;
  if (!config.declares("rope_local_base_freq")) return attention;
  attention.rope =
      config.section("rope_parameters").has("sliding_attention")
          ? std::make_shared<Rope>(config, attention.head_size, "sliding_attention")
          : std::make_shared<Rope>(config.number("rope_local_base_freq"), attention.head_size);
  return attention;
}

DeltaNetOptions read_delta_net(Config& config) {
  const DeltaNetOptions net{config.size("linear_num_key_heads"), config.size("linear_key_head_dim"),
                            config.size("linear_num_value_heads"),
                            config.size("linear_value_head_dim"),
                            config.size("linear_conv_kernel_dim")};
  if (net.value_heads % net.key_heads != 0)
    config.refuse("linear_num_key_heads", "it must divide linear_num_value_heads");
  return net;
}

void read_token_mixers(Config& config, DecoderOptions& decoder) {
  const size_t count = decoder.layers.size();
  const AttentionOptions full = read_attention(config, decoder.hidden);
  std::optional<AttentionOptions> sliding;
  // A window that a rule leaves unused is no fault.
  if (config.has("max_window_layers") || config.has("sliding_window_pattern") ||
      config.has("layer_types") || !config.flag("use_sliding_window", true))
    sliding = read_sliding(config, full);
  const std::vector<std::string> types = read_layer_types(config, count);
  const std::vector<size_t> has_rope = config.wholes("no_rope_layers");
  if (!has_rope.empty() && has_rope.size() < count)
    config.refuse("no_rope_layers", "the list is too short");
  const size_t ropeless_period = config.size("no_rope_layer_interval", count + 1);

  for (size_t i = 0; i < count; ++i) {
    BlockOptions& block = decoder.layers[i];
    block.attention = full;
    if (types[i] == "sliding_attention" && config.declares("sliding_window")) {
      block.attention = sliding.value_or(full);
    } else if (types[i] == "linear_attention" && config.declares("linear_num_key_heads")) {
      block.delta_net = read_delta_net(config);
    } else if (types[i] != "full_attention") {
      config.refuse("layer_types", fmt::format("this family has no {}", types[i]));
    }
    if ((i < has_rope.size() ? has_rope[i] : (i + 1) % ropeless_period) == 0)
      block.attention.rope = nullptr;
  }
}

void read_mlps(Config& config, DecoderOptions& decoder) {
  std::optional<MixtureOptions> mixture;
  if (config.declares("num_experts")) {
    const char* shared = "shared_expert_intermediate_size";
    mixture = {config.size("num_experts"), config.size("num_experts_per_tok"),
               config.size("moe_intermediate_size"), config.flag("norm_topk_prob"),
               config.declares(shared) ? config.size(shared) : 0};
    if (mixture->chosen > mixture->experts)
      config.refuse("num_experts_per_tok", "there are fewer experts");
  }
  const size_t step = config.size("decoder_sparse_step", 1);
  const std::vector<size_t> dense = config.wholes("mlp_only_layers");
  std::optional<size_t> usual_width = config.whole("mlp_ratio");
  if (usual_width) *usual_width *= decoder.hidden;
  for (size_t i = 0; i < decoder.layers.size(); ++i) {
    BlockOptions& block = decoder.layers[i];
    if ((i + 1) % step == 0 && std::ranges::count(dense, i) == 0) block.mixture = mixture;
    if (!block.mixture) block.mlp_width = config.size("intermediate_size", usual_width);
  }
}

}  // namespace

DecoderOptions read_decoder_options(const Family& family, const Checkpoint& checkpoint) {
  Config config(text_config(checkpoint.config()), checkpoint.location().folder() / "config.json",
                family.options);
  DecoderOptions decoder{family.style};
  decoder.layers.resize(config.size("num_hidden_layers"));
  decoder.hidden = config.size("hidden_size");
  decoder.longest_context = config.whole("max_position_embeddings", 2).value_or(1 << 17);
  if (config.flag("scale_embedding"))
    decoder.embedding_scale = std::sqrt(static_cast<float>(decoder.hidden));
  decoder.epsilon = static_cast<float>(config.number("rms_norm_eps", 1e-6));
  decoder.norm_offset = family.offset_norms ? 1 : 0;
  decoder.activation = read_activation(config);
  decoder.attention_bias = config.flag("attention_bias");
  decoder.mlp_bias = config.flag("mlp_bias");
  read_token_mixers(config, decoder);
  read_mlps(config, decoder);
  config.refuse_unread();
  decoder.faults = config.faults();
  return decoder;
}

}  // namespace bitpress
