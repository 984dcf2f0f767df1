// From GGUF's keys to the config of the model that llama.cpp runs for them.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "families/gguf_architecture.h"
#include "families/gguf_rope.h"

namespace bitpress {
namespace {

// So that a damaged file costs little time and memory.
constexpr size_t kMostParts = 1024;    // blocks, heads or experts
constexpr size_t kMostRows = 1 << 17;  // of all heads together

class ConfigWriter {
 public:
  ConfigWriter(const GgufArchitecture& architecture, const GgufModel& model, const fs::path& file)
      : model_(model),
        json_(model.keys),
        keys_(gguf_keys(architecture, json_, file)),
        options_(nothing_, file, family_named(architecture.type()).options),
        config_{{"architectures", Json::array({architecture.model_class})},
                {"model_type", architecture.type()}} {
    if (Json& pattern = json_["attention.sliding_window_pattern"];
        keys_.declares("window_list") && pattern.is_array()) {
      for (Json& item : pattern) item = item.is_boolean() ? Json(item == true ? 1 : 0) : item;
    } else if (pattern.is_array() || pattern.is_null()) {
      json_.erase("attention.sliding_window_pattern");  // others take only a period
    }
  }

  void add_sizes() {
    const size_t all = count("block_count");
    blocks_ = all - std::min(all - 1, keys_.whole("nextn_predict_layers").value_or(0));
    hidden_ = keys_.size("embedding_length");
    heads_ = at_block("attention.head_count", 0);
    head_size_ = keys_.flag("square") ? hidden_ / heads_
                                      : keys_.size("attention.key_length", hidden_ / heads_);
    if (heads_ > kMostParts || heads_ * head_size_ > kMostRows)
      keys_.refuse("attention.head_count", "no model has so many heads of that size");
    if (!keys_.has("context_length")) keys_.refuse("context_length", "every model has one");
    set("num_hidden_layers", blocks_);
    set("hidden_size", hidden_);
    set("max_position_embeddings", keys_.whole("context_length", 2).value_or(2));
    set("rms_norm_eps", shortest(keys_.number("epsilon")));
    if (keys_.has("feed_forward_length") || !keys_.has("expert_feed_forward_length"))
      set("intermediate_size", at_block("feed_forward_length", 0));
    set("attention_bias", has("attn_q.bias") || has("attn_qkv.bias"));
    set("mlp_bias", has("ffn_up.bias"));
    set("use_parallel_residual", !has("ffn_norm.weight"));
    config_["vocab_size"] = model_.vocabulary;
    config_["tie_word_embeddings"] = !model_.tensors.contains("output.weight");
  }

  void add_heads() {
    set("num_attention_heads", heads_);
    bool qk_norm = keys_.flag("qk_norm", has("attn_q_norm.weight"));
    if (const auto least = keys_.whole("least_qk_norm_blocks")) qk_norm = blocks_ >= *least;
    if (const auto experts = keys_.whole("experts_without_qk_norm"))
      qk_norm = keys_.whole("expert_count") != experts;
    set("use_qk_norm", qk_norm);
    if (keys_.declares("attention.kv_lora_rank")) return add_latent_heads();
    set("num_key_value_heads", key_heads(0));
    set("head_dim", head_size_);
  }

  void add_scales() {
    const auto factor = [&](std::string_view key) { return nonzero(key).value_or(1); };
    const auto or_null = [&](std::string_view key) {
      const std::optional<double> value = nonzero(key);
      return value ? Json(*value) : Json();
    };
    set("embedding_multiplier", factor("embedding_scale"));
    set("residual_multiplier", factor("residual_scale"));
    set("logit_scale", factor("logit_scale"));
    set("logits_scaling", factor("logit_divisor"));
    set("attention_multiplier", nonzero("attention.scale").value_or(1 / std::sqrt(head_size_)));
    set("query_pre_attn_scalar",
        keys_.whole("hidden_scale_blocks") == blocks_ ? hidden_ / heads_ : head_size_);
    set("clip_qkv", or_null("attention.clamp_kqv"));
    set("attn_logit_softcapping", or_null("attn_logit_softcapping"));
    if (keys_.declares("final_logit_softcapping"))
      config_["final_logit_softcapping"] = or_null("final_logit_softcapping");
    if (!keys_.flag("rope.scaling.finetuned", true))
      keys_.refuse("rope.scaling.finetuned", "bitpress runs this architecture only with a rope");
  }

  void add_layer_types() {
    set("sliding_window", nullptr);
    if (keys_.declares("ssm.state_size")) return add_delta_net();
    if (keys_.declares("window_list")) return add_listed_windows();
    if (!keys_.declares("window_period")) return;
    const size_t period = keys_.whole("window_period").value_or(1);
    if (const auto chunk = keys_.whole("chunk")) {
      if (member(json_, "attention.sliding_window") == 0)
        keys_.refuse("attention.sliding_window", "bitpress runs this architecture only in chunks");
      set("attention_chunk_size", *chunk);
      return set_layer_types("chunked_attention", period);
    }
    const bool slides =
        keys_.whole("window_blocks").value_or(blocks_) == blocks_ &&
        (!keys_.flag("optional_window") || keys_.whole("attention.sliding_window") > 0U);
    if (slides) set("sliding_window", keys_.size("attention.sliding_window"));
    set_layer_types("sliding_attention", slides ? period : 1);
  }

  void add_experts() {
    const bool has_experts = has("ffn_gate_inp.weight");
    set("enable_moe_block", has_experts);
    if (!options_.declares("num_experts") ||
        (!has_experts && options_.declares("enable_moe_block")))
      return;
    const size_t chosen = keys_.size("expert_used_count");
    const size_t dense = keys_.has("feed_forward_length") ? at_block("feed_forward_length", 0) : 1;
    const size_t width = keys_.declares("expert_feed_forward_length")
                             ? keys_.size("expert_feed_forward_length", dense / chosen)
                             : dense;
    const size_t shared = keys_.whole("expert_shared_feed_forward_length").value_or(dense);
    set("num_experts", count("expert_count"));
    set("num_experts_per_tok", chosen);
    set("moe_intermediate_size", width);
    set("shared_expert_intermediate_size", shared);
    set("n_shared_experts",
        keys_.declares("expert_shared_count")
            ? std::max<size_t>(keys_.whole("expert_shared_count").value_or(1), 1)
            : shared / width);
    set("first_k_dense_replace", keys_.whole("leading_dense_block_count").value_or(0));
    set("decoder_sparse_step", keys_.size("interleave_moe_layer_step", 1));
    set("norm_topk_prob", keys_.flag("expert_weights_norm"));
    set("routed_scaling_factor", nonzero("expert_weights_scale").value_or(1));
    set("scoring_func", keys_.whole("expert_gating_func") == 2U ? "sigmoid" : "softmax");
    const size_t groups = std::max<size_t>(keys_.whole("expert_group_count").value_or(1), 1);
    set("n_group", groups);
    set("topk_group", groups > 1 ? keys_.size("expert_group_used_count") : 1);
    set("topk_method", groups > 1 ? "group_limited_greedy" : "greedy");
  }

  void add_rope() {
    if (!options_.declares("rope_theta")) return;
    const size_t turning =
        keys_.declares("attention.kv_lora_rank") ? keys_.size("rope.dimension_count") : head_size_;
    Json rope = rope_parameters_of(keys_, model_, turning);
    if (rope.contains("original_max_position_embeddings"))
      set("original_max_position_embeddings", rope["original_max_position_embeddings"]);
    if (options_.declares("partial_rotary_factor") && !rope.contains("partial_rotary_factor"))
      rope["partial_rotary_factor"] = 1.0;
    if (options_.declares("rope_local_base_freq")) {
      const double theta = keys_.number("rope.freq_base_swa", keys_.number("rope.freq_base"));
      rope = {{"full_attention", rope},
              {"sliding_attention", {{"rope_type", "default"}, {"rope_theta", shortest(theta)}}}};
    }
    config_["rope_parameters"] = std::move(rope);
  }

  const std::string& fault() const { return keys_.faults().first; }
  const Json& config() const { return config_; }

 private:
  // A flag that the family fixes is written all the same, for Config to hold it against that.
  void set(std::string_view option, Json value) {
    std::string_view key = options_.key_of(option);
    if (key.empty() && value.is_boolean() && options_.declares(option)) key = option;
    if (!key.empty()) config_[key] = std::move(value);
  }

  bool has(std::string_view leaf, std::optional<size_t> block = {}) const {
    for (size_t i = block.value_or(0); i <= block.value_or(blocks_ - 1); ++i) {
      if (model_.tensors.contains(fmt::format("blk.{}.{}", i, leaf))) return true;
    }
    return false;
  }

  size_t count(std::string_view key) {
    if (keys_.size(key) > kMostParts) keys_.refuse(key, "no model has so many");
    return std::min(keys_.size(key), kMostParts);
  }

  std::optional<double> nonzero(std::string_view key) {
    const double value = keys_.number(key, 0);
    return value == 0 ? std::nullopt : std::optional(shortest(value));
  }

  // Of a key that has one size, or one for each block.
  size_t at_block(std::string_view key, size_t block) {
    const std::vector<size_t> sizes = keys_.wholes(key);
    const size_t index = sizes.size() == 1 ? 0 : block;
    if (index < sizes.size() && sizes[index] > 0) return sizes[index];
    keys_.refuse(key, "it must be a number above zero, or one for each block");
    return 1;
  }

  size_t key_heads(size_t block) {
    return keys_.has("attention.head_count_kv") && !keys_.flag("own_keys")
               ? at_block("attention.head_count_kv", block)
               : heads_;
  }

  void set_layer_types(std::string_view type, size_t period) {
    std::vector<std::string_view> types(blocks_, type);
    for (size_t i = period; period > 0 && i <= blocks_; i += period)
      types[i - 1] = "full_attention";
    set("layer_types", types);
  }

  void add_latent_heads() {
    const bool is_split = keys_.has("attention.key_length_mla");
    const size_t keys = is_split ? keys_.size("attention.key_length_mla") : head_size_;
    const size_t turning = keys_.size("rope.dimension_count");
    if (turning >= keys) keys_.refuse("rope.dimension_count", "it must be less than a key's size");
    // llama.cpp tells the models without a latent for queries by their sizes.
    const bool is_lite =
        blocks_ == 26 || blocks_ == 27 || (blocks_ == 48 && model_.vocabulary == 128256);
    const size_t query_rank = is_lite ? 0 : keys_.whole("attention.q_lora_rank").value_or(0);
    config_["num_key_value_heads"] = heads_;
    set("q_lora_rank", query_rank > 0 ? Json(query_rank) : Json());
    set("kv_lora_rank", keys_.size("attention.kv_lora_rank"));
    set("qk_nope_head_dim", keys - std::min(turning, keys - 1));
    set("qk_rope_head_dim", turning);
    set("v_head_dim",
        keys_.size(is_split ? "attention.value_length_mla" : "attention.value_length"));
  }

  void add_delta_net() {
    const size_t size = keys_.size("ssm.state_size");
    const size_t heads = count("ssm.time_step_rank");
    if (size * heads > kMostRows) keys_.refuse("ssm.state_size", "no model has so large a state");
    set("linear_conv_kernel_dim", keys_.size("ssm.conv_kernel"));
    set("linear_num_key_heads", keys_.size("ssm.group_count"));
    set("linear_num_value_heads", heads);
    set("linear_key_head_dim", size);
    set("linear_value_head_dim", size);
    set_layer_types("linear_attention", keys_.size("full_attention_interval"));
  }

  // Gemma 4, whose two kinds of block have heads of their own.
  void add_listed_windows() {
    const std::vector<size_t> slides = keys_.wholes("window_list");
    if (slides.size() != blocks_) return keys_.refuse("window_list", "each block needs an entry");
    std::vector<std::string_view> types;
    for (size_t i = 0; i < blocks_; ++i) {
      types.emplace_back(slides[i] != 0 ? "sliding_attention" : "full_attention");
      set(slides[i] != 0 ? "num_key_value_heads" : "num_global_key_value_heads", key_heads(i));
    }
    const size_t first_full = std::ranges::find(slides, 0) - slides.begin();
    set("layer_types", types);
    set("sliding_window", keys_.size("attention.sliding_window"));
    set("global_head_dim", head_size_);
    set("head_dim", keys_.size("attention.key_length_swa"));
    set("attention_k_eq_v", !has("attn_v.weight", first_full));
    set("num_kv_shared_layers", keys_.whole("attention.shared_kv_layers").value_or(0));
    set("use_double_wide_mlp",
        at_block("feed_forward_length", blocks_ - 1) != at_block("feed_forward_length", 0));
    set("hidden_size_per_layer_input", keys_.whole("embedding_length_per_layer_input").value_or(0));
    config_["vocab_size_per_layer_input"] = model_.vocabulary;
  }

  const GgufModel& model_;
  Json json_;
  const Json nothing_ = Json::object();
  Config keys_, options_;
  Json config_;
  size_t blocks_ = 1, hidden_ = 1, heads_ = 1, head_size_ = 1;
};

}  // namespace

Json config_of_gguf(const GgufArchitecture& architecture, const GgufModel& model,
                    const fs::path& file) {
  ConfigWriter writer(architecture, model, file);
  writer.add_sizes();
  writer.add_heads();
  writer.add_scales();
  writer.add_layer_types();
  writer.add_experts();
  writer.add_rope();
  if (!writer.fault().empty()) {
    fail_file(file, "among its keys for {}, {}; download or convert the model again",
              architecture.name, writer.fault());
  }
  return writer.config();
}

}  // namespace bitpress
