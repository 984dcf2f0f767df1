// Each block's way of mixing tokens, from the config.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "families/decoder_options.h"

namespace bitpress {
namespace {

void read_rope(Config& config, std::string_view layer_type, AttentionOptions& attention) {
  const size_t turning =
      attention.head_size - (attention.latent ? attention.latent->fixed_size : 0);
  if (turning % 2 != 0) config.refuse("head_dim", "it must be even");
  const bool by_type = config.declares("rope_local_base_freq");
  if (by_type && layer_type == "sliding_attention" &&
      !config.section("rope_parameters").has(layer_type)) {
    attention.rope = std::make_shared<Rope>(config.number("rope_local_base_freq"), turning);
    return;
  }
  attention.rope = std::make_shared<Rope>(config, turning, by_type ? layer_type : "");
  if (attention.latent) attention.scale *= attention.rope->score_gain;
  attention.growth = {attention.rope->query_growth, attention.rope->trained_context};
}

// Gemma 4's layers of full attention have heads of their own. Newer configs repeat them for each
// such layer, by its number.
void read_global_heads(Config& config, size_t layers, AttentionOptions& attention) {
  attention.keys_are_values = config.flag("attention_k_eq_v");
  if (!config.has("per_layer_config")) {
    attention.head_size = config.size("global_head_dim");
    if (attention.keys_are_values)
      attention.key_heads = config.size("num_global_key_value_heads", attention.key_heads);
    return;
  }
  Config by_layer = config.section("per_layer_config");
  const std::vector<std::string> types = config.words("layer_types");
  const AttentionOptions usual = attention;
  std::set<std::pair<size_t, size_t>> heads;
  for (size_t i = 0; i < std::min(layers, types.size()); ++i) {
    if (types[i] != "full_attention") continue;
    std::string key = std::to_string(i);
    while (!by_layer.has(key) && key.size() < std::to_string(layers).size()) key.insert(0, "0");
    Config own = by_layer.section(key);
    attention.head_size = own.size("head_dim", usual.head_size);
    attention.key_heads = own.size("num_key_value_heads", usual.key_heads);
    heads.emplace(attention.head_size, attention.key_heads);
    own.refuse_unread();
  }
  if (heads.size() > 1)
    config.refuse("per_layer_config", "the layers of full attention must be alike");
  by_layer.refuse_unread();
}

AttentionOptions read_attention(Config& config, const DecoderOptions& decoder,
                                std::string_view layer_type) {
  AttentionOptions attention{.heads = config.size("num_attention_heads")};
  if (config.declares("kv_lora_rank")) {
    attention.latent = {config.whole("q_lora_rank").value_or(0), config.size("kv_lora_rank"),
                        config.size("qk_nope_head_dim"), config.size("v_head_dim")};
    attention.key_heads = attention.heads;
    attention.head_size = attention.latent->fixed_size + config.size("qk_rope_head_dim");
  } else {
    attention.key_heads = config.size("num_key_value_heads", attention.heads);
    attention.head_size = config.size("head_dim", decoder.hidden / attention.heads);
    if (!config.declares("head_dim") && decoder.hidden % attention.heads != 0)
      config.refuse("num_attention_heads", "it must divide the hidden size");
  }
  if (layer_type == "full_attention" && config.declares("global_head_dim"))
    read_global_heads(config, decoder.layers.size(), attention);
  if (attention.heads % attention.key_heads != 0)
    config.refuse("num_key_value_heads", "it must divide num_attention_heads");

  const double usual_scale =
      1 / std::sqrt(config.number("query_pre_attn_scalar", attention.head_size));
  if (config.flag("scale_attn_weights", true))
    attention.scale = config.number("attention_multiplier", usual_scale);
  attention.cap = config.number("attn_logit_softcapping", 0);
  attention.clip = config.number("clip_qkv", 0);
  attention.gated = config.flag("attn_output_gate");
  if (config.flag("use_qk_norm", true)) attention.qk_norm = decoder.attention.qk_norm;

  attention.chunked = layer_type == "chunked_attention";
  if (attention.chunked)
    attention.window = config.whole("attention_chunk_size", 1).value_or(SIZE_MAX);
  if (layer_type == "sliding_attention" && config.flag("use_sliding_window", true))
    attention.window = config.whole("sliding_window", 1).value_or(SIZE_MAX);
  if (config.declares("rope_theta")) read_rope(config, layer_type, attention);
  return attention;
}

// From `layer_types`, or else from the rule that older configs imply.
std::vector<std::string> read_layer_types(Config& config, const std::vector<bool>& has_rope) {
  std::vector<std::string> types = config.words("layer_types");
  // A window that a rule leaves unused is no fault.
  if (!types.empty() || config.has("max_window_layers") || config.has("sliding_window_pattern") ||
      !config.flag("use_sliding_window", true))
    config.has("sliding_window");
  config.has("attention_chunk_size");
  if (types.size() >= has_rope.size()) return types;
  if (!types.empty()) config.refuse("layer_types", "the list is too short");
  const size_t period = config.whole("full_attention_interval", 1)
                            .value_or(config.whole("sliding_window_pattern", 1).value_or(1));
  const size_t first_sliding = config.whole("max_window_layers").value_or(SIZE_MAX);
  const bool slides = config.declares("sliding_window");
  if (config.flag("needs_layer_types") && config.flag("use_sliding_window", true))
    config.refuse("layer_types", "this family needs the list");
  for (size_t i = types.size(); i < has_rope.size(); ++i) {
    const bool is_full = (i + 1) % period == 0 && (i < first_sliding || !slides);
    types.emplace_back(!is_full ? (slides ? "sliding_attention" : "linear_attention")
                       : has_rope[i] && config.has("attention_chunk_size") ? "chunked_attention"
                                                                           : "full_attention");
  }
  return types;
}

std::vector<bool> read_rope_layers(Config& config, size_t count) {
  const std::vector<size_t> listed = config.wholes("no_rope_layers");
  if (!listed.empty() && listed.size() < count)
    config.refuse("no_rope_layers", "the list is too short");
  const size_t period = config.whole("no_rope_layer_interval", 1).value_or(count + 1);
  std::vector<bool> has_rope(count);
  for (size_t i = 0; i < count; ++i)
    has_rope[i] = (i < listed.size() ? listed[i] : (i + 1) % period) != 0;
  return has_rope;
}

void drop_rope(Config& config, AttentionOptions& attention) {
  attention.rope = nullptr;
  if (attention.qk_norm == DecoderStyle::QkNorm::HeadWithoutGains) attention.qk_norm = {};
  if (config.has("attn_temperature_tuning") && config.flag("attn_temperature_tuning"))
    attention.growth = {static_cast<float>(config.number("attn_scale")), config.size("floor_scale"),
                        1};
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

// The last layers take the keys and values of the last earlier layer of their type.
void share_keys(Config& config, const std::vector<std::string>& types, DecoderOptions& decoder) {
  using enum AttentionOptions::Sharing;
  const size_t count = decoder.layers.size();
  const size_t first = count - std::min(count, config.whole("num_kv_shared_layers").value_or(0));
  for (size_t i = first; i < count; ++i) {
    const auto found = std::find(types.rend() - first, types.rend(), types[i]);
    if (found == types.rend())
      return config.refuse("num_kv_shared_layers", "no earlier layer has the keys");
    AttentionOptions& source = decoder.layers[types.rend() - found - 1].attention;
    if (std::exchange(source.sharing, Stores) == None)
      source.shared_at = std::exchange(
          decoder.state_width, decoder.state_width + 2 * source.key_heads * source.head_size);
    decoder.layers[i].attention.sharing = Reuses;
    decoder.layers[i].attention.shared_at = source.shared_at;
  }
}

}  // namespace

void read_token_mixers(Config& config, DecoderOptions& decoder) {
  const std::vector<bool> has_rope = read_rope_layers(config, decoder.layers.size());
  const std::vector<std::string> types = read_layer_types(config, has_rope);
  const std::map<std::string_view, std::string_view> needed_option{
      {"full_attention", "hidden_size"},
      {"sliding_attention", "sliding_window"},
      {"chunked_attention", "attention_chunk_size"},
      {"linear_attention", "linear_num_key_heads"}};
  std::map<std::string_view, AttentionOptions> by_type{
      {"full_attention", read_attention(config, decoder, "full_attention")}};
  for (size_t i = 0; i < decoder.layers.size(); ++i) {
    BlockOptions& block = decoder.layers[i];
    const std::string& type = types[i];
    if (!needed_option.contains(type) || !config.declares(needed_option.at(type))) {
      config.refuse("layer_types", fmt::format("this family has no {}", type));
    } else if (type == "linear_attention") {
      block.delta_net = read_delta_net(config);
    } else if (!by_type.contains(type)) {
      by_type.emplace(type, read_attention(config, decoder, type));
    }
    block.attention =
        by_type.at(by_type.contains(type) ? std::string_view(type) : "full_attention");
    const std::string rule = config.word("rope_layers", "all");
    const bool needs_window =
        rule == "sliding" || (rule == "sliding_if_any" && config.has("sliding_window"));
    if (!has_rope[i] || (needs_window && block.attention.window == SIZE_MAX))
      drop_rope(config, block.attention);
  }
  share_keys(config, types, decoder);
}

}  // namespace bitpress
