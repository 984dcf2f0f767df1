// A model's config as mlx-lm reads it.

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "families/mlx_architecture.h"

namespace bitpress {
namespace {

// Stated for every family that calls them so.
constexpr std::string_view kUsualMlxKeys =
    "hidden_size num_hidden_layers num_attention_heads num_key_value_heads intermediate_size "
    "max_position_embeddings rms_norm_eps";

bool sees_all(const BlockOptions& block) {
  return !block.delta_net && block.attention.window == SIZE_MAX;
}

// The first block that passes the test, or else the first.
const BlockOptions& first_block(const DecoderOptions& decoder, const auto& test) {
  const auto found = std::ranges::find_if(decoder.layers, test);
  return found == decoder.layers.end() ? decoder.layers[0] : *found;
}

// The settings of the rope, in blocks of full attention if there are several kinds.
const Json& newer_rope(const Json& text) {
  const Json& all = member(text, "rope_parameters");
  return member(all, "full_attention").is_object() ? member(all, "full_attention") : all;
}

// The values that follow from the model's options, under mlx-lm's keys.
Json derived_keys(const DecoderOptions& decoder, Config& config, const Json& text) {
  const AttentionOptions& full = first_block(decoder, sees_all).attention;
  const AttentionOptions& local = first_block(decoder, [](const BlockOptions& block) {
                                    return !block.delta_net && !sees_all(block);
                                  }).attention;
  Json keys{{"hidden_size", decoder.hidden},
            {"num_hidden_layers", decoder.layers.size()},
            {"num_attention_heads", local.heads},
            {"num_key_value_heads", local.key_heads},
            {"num_global_key_value_heads", full.key_heads},
            {"head_dim", local.head_size},
            {"global_head_dim", full.head_size},
            {"max_position_embeddings", decoder.longest_context},
            {"n_ctx", decoder.longest_context},
            {"hidden_size_per_layer_input", decoder.layer_input_size},
            {"rms_norm_eps", config.number("rms_norm_eps", 1e-6)},
            {"query_pre_attn_scalar", config.number("query_pre_attn_scalar", 0)}};
  if (const size_t width = decoder.layers[0].mlp_width; width > 0)
    keys["intermediate_size"] = width;
  if (local.window != SIZE_MAX) keys["sliding_window"] = local.window;
  if (local.rope) keys["rope_local_base_freq"] = local.rope->settings.theta;
  if (full.rope) {
    const Json& share = member(newer_rope(text), "partial_rotary_factor");
    keys["rotary_dim"] = full.rope->channels();
    keys["partial_rotary_factor"] =
        share.is_number() ? share : Json(1.0 * full.rope->channels() / full.head_size);
  }
  size_t dense_blocks = 0;
  for (const BlockOptions& block : decoder.layers) {
    keys["layer_types"].push_back(sees_all(block) ? "full_attention" : "sliding_attention");
    keys["is_moe_layer"].push_back(block.mixture.has_value());
    if (!block.mixture) {
      dense_blocks += keys.contains("num_experts") ? 0 : 1;
      continue;
    }
    keys["num_experts"] = block.mixture->experts;
    keys["num_local_experts"] = block.mixture->experts;
    keys["norm_topk_prob"] = block.mixture->renormalize;
  }
  keys["first_k_dense_replace"] = dense_blocks;
  return keys;
}

// Every so many blocks have full attention, the last of each run.
size_t period_of(const DecoderOptions& decoder, const fs::path& file) {
  const size_t period = std::ranges::find_if(decoder.layers, sees_all) - decoder.layers.begin() + 1;
  for (size_t i = 0; i < decoder.layers.size(); ++i) {
    if (period <= decoder.layers.size() && sees_all(decoder.layers[i]) == ((i + 1) % period == 0))
      continue;
    fail_file(file,
              "mlx-lm runs this family only with full attention in every n-th block, and "
              "\"layer_types\" is not like that; use another --format");
  }
  return period;
}

void check_llama4(const DecoderOptions& decoder, const fs::path& file) {
  for (size_t i = 0; i < decoder.layers.size(); ++i) {
    const BlockOptions& block = decoder.layers[i];
    if (decoder.layers.size() >= 4 && (!block.mixture || block.mixture->chosen == 1) &&
        !block.attention.rope == (i % 4 == 3))
      continue;
    fail_file(file,
              "mlx-lm runs this family only with a \"num_experts_per_tok\" of 1, and with every "
              "fourth block in \"no_rope_layers\"; use another --format");
  }
}

// "LLLG", with L for a block that has a window; null if none has.
Json window_letters(const DecoderOptions& decoder) {
  std::string letters;
  for (const BlockOptions& block : decoder.layers) letters += sees_all(block) ? 'G' : 'L';
  return contains(letters, "L") ? Json(letters) : Json();
}

void state_rope(const DecoderOptions& decoder, Json& text) {
  const Rope* rope = first_block(decoder, [](const BlockOptions& block) {
                       return sees_all(block) && block.attention.rope;
                     }).attention.rope.get();
  const Json newer = newer_rope(text);
  if (member(newer, "rope_theta").is_number()) {
    text["rope_theta"] = newer["rope_theta"];
  } else if (rope != nullptr && member(text, "rope_theta").is_null()) {
    text["rope_theta"] = rope->settings.theta;
  }
  const Json& type = member(newer, newer.contains("rope_type") ? "rope_type" : "type");
  if (type.is_string() && type != "default" && type != "proportional" &&
      member(text, "rope_scaling").is_null()) {
    text["rope_scaling"] = newer;
    text["rope_scaling"]["type"] = type;
  }
}

// For a type that reads only the newer key.
Json rope_parameters_of(const Json& text) {
  const Json& scaling = member(text, "rope_scaling");
  Json parameters = scaling.is_object() ? scaling : Json{{"rope_type", "default"}};
  for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
    if (text.contains(key)) parameters[key] = text[key];
  }
  return parameters;
}

}  // namespace

Json config_for_mlx(const MlxArchitecture& architecture, const Family& family, Json config,
                    const fs::path& file, size_t vocabulary, bool is_tied) {
  const DecoderOptions decoder = read_decoder_options(family, config, file);
  if (architecture.takes_one_expert) check_llama4(decoder, file);
  const Json original = text_config(config);
  Config options(original, file, family.options);
  const Json derived = derived_keys(decoder, options, original);
  if (architecture.is_unwrapped)
    config["model_type"] = family.model_type.substr(0, family.model_type.rfind('_'));
  config["tie_word_embeddings"] = is_tied;
  config["vocab_size"] = vocabulary;

  Json& text = member(config, "text_config").is_object() ? config["text_config"] : config;
  text["tie_word_embeddings"] = is_tied;
  text["vocab_size"] = vocabulary;
  if (!text.contains("model_type")) text["model_type"] = family.text_type;
  const auto state = [&](std::string_view key) {
    if (member(text, key).is_null() && !member(derived, key).is_null())
      text[std::string(key)] = member(derived, key);
  };
  for (const std::string_view key : split(kUsualMlxKeys, ' ')) {
    if (options.key_of(key) == key && !decoder.faults.lacks_sizes) state(key);
  }
  state_rope(decoder, text);
  for (const std::string_view key : split(architecture.keys, ' ')) {
    if (const size_t at = key.find('='); at != std::string_view::npos) {
      const std::string name(key.substr(0, at));
      if (member(text, name).is_null()) text[name] = Json::parse(key.substr(at + 1));
    } else if (key == "sliding_window_pattern" || key == "full_attention_interval") {
      text[std::string(key)] = period_of(decoder, file);
    } else if (key == "window_letters") {
      text["sliding_window_pattern"] = window_letters(decoder);
    } else if (key == "rope_parameters" && member(text, key).is_null()) {
      text["rope_parameters"] = rope_parameters_of(text);
    } else {
      state(key);
    }
  }
  return config;
}

std::vector<std::string> ignored_by_mlx(const MlxArchitecture& architecture,
                                        const DecoderOptions& decoder) {
  std::vector<std::string> ignored;
  const auto note = [&](std::string_view option, bool is_set, bool in_any_model = false) {
    if (is_set && std::ranges::count(ignored, option) == 0 &&
        (in_any_model || std::ranges::count(split(architecture.ignores, ' '), option) > 0))
      ignored.emplace_back(option);
  };
  note("swiglu_limit", decoder.swiglu_limit != 7);
  for (const BlockOptions& block : decoder.layers) {
    const AttentionOptions& attention = block.attention;
    note("sliding_window", attention.window < decoder.longest_context);
    note("clip_qkv", attention.clip != 0);
    note("head_dim", attention.heads * attention.head_size != decoder.hidden);
    note("norm_topk_prob", block.mixture && block.mixture->renormalize);
    if (!attention.rope) continue;
    const Rope& rope = *attention.rope;
    note("rope_scaling", rope.settings.factor != 1);
    note("short_factor", rope.frequencies() != rope.frequencies(true));
    note("partial_rotary_factor", rope.channels() != attention.head_size);
    note("rope_interleave", !rope.interleaved);
    note("truncate", !rope.settings.truncates, true);
  }
  return ignored;
}

}  // namespace bitpress
