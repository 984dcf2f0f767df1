// A decoder's options as GGUF's keys. What an architecture has no key for is left out here, and
// found by gguf_difference().

#include <algorithm>
#include <cmath>

#include "families/gguf_architecture.h"

namespace bitpress {
namespace {

class KeyWriter {
 public:
  KeyWriter(const GgufArchitecture& architecture, const DecoderOptions& decoder, GgufModel& model)
      : decoder_(decoder), model_(model), heeded_(gguf_keys(architecture, nothing_, {})) {}

  void add_sizes() {
    const AttentionOptions& full = attention_of(false);
    put("block_count", decoder_.layers.size());
    put("context_length", decoder_.longest_context);
    put("embedding_length", decoder_.hidden);
    put("feed_forward_length", per_block([&](const BlockOptions& block) {
          return block.mlp_width > 0 ? block.mlp_width : usual_width();
        }));
    put("vocab_size", model_.vocabulary);
    put("epsilon", decoder_.epsilon);
    put("attention.head_count", full.heads);
    put("attention.head_count_kv", per_block([](const BlockOptions& block) {
          return block.attention.latent ? 1 : block.attention.key_heads;
        }));
    // With latent attention, these are the sizes of what the cache holds.
    const std::optional<LatentOptions>& latent = full.latent;
    put("attention.key_length", full.head_size + (latent ? latent->rank - latent->fixed_size : 0));
    put("attention.value_length", latent ? latent->rank : full.head_size);
    put("embedding_length_per_layer_input", decoder_.layer_input_size);
    if (!latent) return;
    put("attention.q_lora_rank", latent->query_rank);
    put("attention.kv_lora_rank", latent->rank);
    put("attention.key_length_mla", full.head_size);
    put("attention.value_length_mla", latent->value_size);
  }

  void add_scales() {
    const AttentionOptions& full = attention_of(false);
    put("embedding_scale", decoder_.embedding_scale);
    put("residual_scale", decoder_.residual_scale);
    put("logit_scale", decoder_.logit_scale);
    put("logit_divisor", 1 / decoder_.logit_scale);
    put("attention.scale", full.scale);
    put("attention.temperature_scale", full.growth.rate);
    if (full.clip != 0) put("attention.clamp_kqv", full.clip);
    if (full.cap != 0) put("attn_logit_softcapping", full.cap);
    // An architecture with both caps always divides by them.
    if (decoder_.logit_cap != 0 || !heeded_.declares("attn_logit_softcapping"))
      put("final_logit_softcapping", decoder_.logit_cap);
  }

  void add_windows() {
    if (std::ranges::none_of(decoder_.layers, slides)) return;
    const AttentionOptions& sliding = attention_of(true);
    put("attention.sliding_window", sliding.window);
    if (const size_t period = period_of(std::not_fn(slides));
        period != heeded_.whole("window_period"))
      put("window_period", period);
    Json list;
    size_t shared = 0;
    for (const BlockOptions& block : decoder_.layers) {
      list.push_back(slides(block));
      shared += block.attention.sharing == AttentionOptions::Sharing::Reuses ? 1 : 0;
    }
    put("window_list", list);
    put("attention.shared_kv_layers", shared);
    put("attention.key_length_swa", sliding.head_size);
    put("attention.value_length_swa", sliding.head_size);
    if (!sliding.rope) return;
    put("rope.freq_base_swa", sliding.rope->settings.theta);
    put("rope.dimension_count_swa", sliding.rope->channels());
  }

  void add_delta_net() {
    const auto found = std::ranges::find_if(
        decoder_.layers, [](const BlockOptions& block) { return block.delta_net.has_value(); });
    const DeltaNetOptions net =
        found != decoder_.layers.end() ? *found->delta_net : DeltaNetOptions{1, 1, 1, 1, 1};
    put("ssm.conv_kernel", net.taps);
    put("ssm.state_size", net.key_size);
    put("ssm.group_count", net.key_heads);
    put("ssm.time_step_rank", net.value_heads);
    put("ssm.inner_size", net.value_heads * net.value_size);
    put("full_attention_interval",
        period_of([](const BlockOptions& block) { return !block.delta_net; }));
  }

  void add_experts() {
    const size_t period = period_of([](const BlockOptions& block) { return !!block.mixture; });
    const bool has_experts = period <= decoder_.layers.size();
    const MixtureOptions mixture =
        has_experts ? *decoder_.layers[period - 1].mixture : MixtureOptions{0, 0, usual_width()};
    put("leading_dense_block_count", period - 1);
    put("interleave_moe_layer_step", heeded_.declares("leading_dense_block_count") ? 1 : period);
    put("expert_feed_forward_length", mixture.width);
    put("expert_shared_count", mixture.shared_width / mixture.width);
    if (!has_experts) return;
    put("expert_count", mixture.experts);
    put("expert_used_count", mixture.chosen);
    if (mixture.shared_width > 0) put("expert_shared_feed_forward_length", mixture.shared_width);
    put("expert_weights_scale", mixture.scale);
    put("expert_weights_norm", mixture.renormalize);
    put("expert_gating_func", mixture.sigmoid ? 2U : 1U);
    if (mixture.chosen_groups == mixture.groups) return;
    put("expert_group_count", mixture.groups);
    put("expert_group_used_count", mixture.chosen_groups);
  }

  void add_rope(const Json& config) {
    const Rope* rope = nullptr;
    for (const BlockOptions& block : decoder_.layers) {
      if (block.attention.rope && (rope == nullptr || !slides(block)))
        rope = block.attention.rope.get();
    }
    if (rope == nullptr) return;
    const Rope::Settings& settings = rope->settings;
    put("rope.freq_base", settings.theta);
    put("rope.dimension_count", rope->channels());
    if (settings.type == "linear" || settings.type == "yarn") {
      put("rope.scaling.type", settings.type);
      put("rope.scaling.factor", settings.factor);
    } else {
      add_rope_tables(*rope);
    }
    if (settings.type == "yarn") add_yarn(*rope);
    if (settings.type == "yarn" || rope->query_growth != 0)
      put("rope.scaling.original_context_length", rope->trained_context);
    add_image_keys(config, rope->channels() / 2);
  }

 private:
  static bool slides(const BlockOptions& block) { return block.attention.window != SIZE_MAX; }

  void put(std::string_view option, Json value) {
    if (const std::string_view key = heeded_.key_of(option); !key.empty())
      model_.keys[key] = std::move(value);
  }

  // One number, unless the blocks differ.
  Json per_block(const std::function<size_t(const BlockOptions&)>& of) const {
    std::vector<size_t> values;
    for (const BlockOptions& block : decoder_.layers) values.push_back(of(block));
    return std::ranges::min(values) == std::ranges::max(values) ? Json(values[0]) : Json(values);
  }

  // The number, from 1, of the first block that passes the test.
  size_t period_of(const std::function<bool(const BlockOptions&)>& test) const {
    return std::ranges::find_if(decoder_.layers, test) - decoder_.layers.begin() + 1;
  }

  const AttentionOptions& attention_of(bool sliding) const {
    const size_t period =
        period_of([&](const BlockOptions& block) { return slides(block) == sliding; });
    return decoder_.layers[(period - 1) % decoder_.layers.size()].attention;
  }

  // Of an MLP, or else of an expert.
  size_t usual_width() const {
    for (const BlockOptions& block : decoder_.layers) {
      if (block.mlp_width > 0) return block.mlp_width;
    }
    const std::optional<MixtureOptions>& mixture = decoder_.layers[0].mixture;
    return mixture ? mixture->width : 1;
  }

  void add_yarn(const Rope& rope) {
    const Rope::Settings& settings = rope.settings;
    const bool is_latent = heeded_.declares("attention.kv_lora_rank");
    put("rope.scaling.yarn_beta_fast", settings.beta_fast);
    put("rope.scaling.yarn_beta_slow", settings.beta_slow);
    double implied = yarn_gain(settings.factor, 1);
    if (settings.mscale_all_dim != 0 && heeded_.declares("rope.scaling.yarn_log_multiplier")) {
      put("rope.scaling.yarn_log_multiplier", settings.mscale_all_dim * (is_latent ? 0.1 : 1));
      implied = is_latent ? 1 : implied / yarn_gain(settings.factor, settings.mscale_all_dim);
    }
    if (std::abs(rope.magnitude() / implied - 1) > 1e-6)
      put("rope.scaling.attn_factor", rope.magnitude() / implied);
  }

  void add_rope_tables(const Rope& rope) {
    const auto factors_of = [&](bool is_long) {
      std::vector<float> factors = Rope(rope.settings.theta, rope.channels()).frequencies();
      for (size_t i = 0; i < factors.size(); ++i) {
        const float frequency = rope.frequencies(is_long)[i];
        factors[i] = frequency == 0 ? 1e30F : factors[i] / frequency;
      }
      return factors;
    };
    const std::vector<float> factors = factors_of(false);
    const bool is_one_table = factors == factors_of(true) && rope.magnitude() == 1;
    const bool is_plain = is_one_table && factors == std::vector<float>(factors.size(), 1);
    if (is_plain && !heeded_.declares("window_list")) return;  // Gemma 4 always needs its table
    if (is_one_table && heeded_.flag("rope_freqs")) {
      model_.rope_tables[kRopeFactors] = factors;
    } else if (heeded_.flag("rope_factors")) {
      model_.rope_tables[kShortRopeFactors] = factors;
      model_.rope_tables[kLongRopeFactors] = factors_of(true);
      put("rope.scaling.type", "longrope");
      put("rope.scaling.original_context_length", rope.trained_context);
      put("rope.scaling.attn_factor", rope.magnitude());
    }
  }

  // These matter only beside a vision tower's own file.
  void add_image_keys(const Json& config, size_t pairs) {
    const Json& stacked = member(member(config, "vision_config"), "deepstack_visual_indexes");
    if (stacked.is_array()) put("n_deepstack_layers", stacked.size());
    std::vector<int32_t> sections;
    for (const char* holder : {"rope_parameters", "rope_scaling"}) {
      const Json& listed = member(member(text_config(config), holder), "mrope_section");
      if (listed.size() == 3 &&
          std::all_of(listed.begin(), listed.end(), std::mem_fn(&Json::is_number_unsigned)))
        sections = listed.get<std::vector<int32_t>>();
    }
    const auto count = static_cast<int32_t>(pairs);
    if (sections.empty() || int64_t{sections[0]} + sections[1] + sections[2] != count) {
      if (!heeded_.flag("needs_sections")) return;
      sections = {(count + 2) / 3, (count + 1) / 3, count / 3};
    }
    sections.push_back(0);
    put(kRopeSections, sections);
  }

  const DecoderOptions& decoder_;
  GgufModel& model_;
  const Json nothing_ = Json::object();
  Config heeded_;
};

}  // namespace

void describe_decoder(const GgufArchitecture& architecture, const DecoderOptions& decoder,
                      const Json& config, GgufModel& model) {
  KeyWriter writer(architecture, decoder, model);
  writer.add_sizes();
  writer.add_scales();
  writer.add_windows();
  writer.add_delta_net();
  writer.add_experts();
  writer.add_rope(config);
}

}  // namespace bitpress
