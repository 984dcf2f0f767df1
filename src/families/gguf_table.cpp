// One declaration for each of llama.cpp's architectures that bitpress runs.

#include <algorithm>

#include "base/strings.h"
#include "families/gguf_architecture.h"

namespace bitpress {
namespace {

// Fixed options that are no keys:
//
//   square            the heads together are as wide as the hidden size
//   own_keys          each head has keys of its own
//   rope_freqs        it takes that tensor; rope_factors: LongRoPE's two
//   qk_norm           whether queries and keys have norms, if their tensors do not decide
//   optional_window   without the key, no block has a window
//   NAME_blocks       NAME holds for a model with this many blocks
namespace gguf_keys_of {

using Keys = std::string_view;

constexpr Keys kAll =
    "block_count context_length embedding_length feed_forward_length vocab_size "
    "attention.head_count attention.head_count_kv attention.key_length attention.value_length "
    "epsilon<attention.layer_norm_rms_epsilon rope.freq_base=1e4 rope.dimension_count "
    "rope.scaling.type=linear rope.scaling.factor<rope.scaling.factor|rope.scale_linear "
    "rope.scaling.original_context_length rope.scaling.attn_factor";
constexpr Keys kLayerNorm = "epsilon<attention.layer_norm_epsilon";
constexpr Keys kSquare = "square:=true";
constexpr Keys kRopeTables = "rope_freqs:=true rope_factors:=true";
constexpr Keys kSections = "rope.dimension_sections";
constexpr Keys kNeedsSections = "rope.dimension_sections needs_sections:=true";
constexpr Keys kExperts = "expert_count expert_used_count expert_weights_norm:=true";
constexpr Keys kExpertWidth = "expert_feed_forward_length";
constexpr Keys kSharedWidth = "expert_shared_feed_forward_length";
constexpr Keys kRouted =
    "expert_count expert_used_count expert_feed_forward_length expert_shared_count "
    "leading_dense_block_count expert_weights_scale expert_weights_norm expert_gating_func=2 "
    "expert_group_count expert_group_used_count";
constexpr Keys kLatent =
    "attention.q_lora_rank attention.kv_lora_rank attention.key_length_mla "
    "attention.value_length_mla rope.scaling.yarn_log_multiplier nextn_predict_layers";
constexpr Keys kDeltaNet =
    "ssm.conv_kernel ssm.state_size ssm.group_count ssm.time_step_rank ssm.inner_size "
    "full_attention_interval=4 nextn_predict_layers";
constexpr Keys kWindows =
    "attention.sliding_window window_period<attention.sliding_window_pattern=4";
constexpr Keys kLocalRope = "rope.freq_base_swa=1e4 rope.scaling.attn_factor:=null";
constexpr Keys kGranite =
    "embedding_scale residual_scale logit_divisor<logit_scale attention.scale "
    "rope.scaling.finetuned";
constexpr Keys kDraft = "nextn_predict_layers";

}  // namespace gguf_keys_of

std::vector<GgufArchitecture> declare_architectures() {
  using namespace gguf_keys_of;
  using enum GgufArchitecture::Head;
  constexpr std::string_view kAllBiases =
      "attn_q attn_k attn_v attn_qkv attn_output ffn_gate ffn_up ffn_down";
  constexpr std::string_view kPostAttention = "post_attention_norm";
  const MixtureNames mixtral{"block_sparse_moe.gate",
                             "block_sparse_moe.e_score_correction_bias",
                             {"block_sparse_moe.experts", "w1", "w3", "w2"}};
  const MixtureNames granite{"block_sparse_moe.router.layer", "", {"block_sparse_moe.experts"}};
  // clang-format off
  return {
      // Llama, and its kin.
      {"llama", "mixtral", "MixtralForCausalLM", "ffn_gate_inp.weight", {kRopeTables, kExperts},
       true, Either, kAllBiases, false, "ffn_norm", mixtral},
      {"llama", "llama mistral ministral internlm3 iquestcoder", "LlamaForCausalLM", "",
       {kRopeTables}, true, Either, kAllBiases},
      {"mistral3", "ministral3", "Ministral3ForCausalLM", "",
       {kRopeTables, "attention.temperature_scale rope.scaling.yarn_log_multiplier",
        "rope.scaling.yarn_beta_fast=32 rope.scaling.yarn_beta_slow=1"}, true, Either, kAllBiases},
      {"smollm3", "smollm3", "SmolLM3ForCausalLM", "", {}, true},
      {"llama4", "llama4_text", "Llama4ForCausalLM", "",
       {kExperts, kExpertWidth, "expert_weights_norm:=false interleave_moe_layer_step",
        "rope_freqs:=true chunk:=8192 window_period<attention.sliding_window_pattern=4",
        "experts_without_qk_norm:=128"},
       true, Either, "attn_q attn_k attn_v", false, "ffn_norm",
       {"feed_forward.router", "", {"feed_forward.experts"}}},
      {"arcee", "arcee", "ArceeForCausalLM", "", {}, true},
      {.name = "seed_oss", .types = "seed_oss", .model_class = "SeedOssForCausalLM",
       .mlp_norm = kPostAttention},
      {"ernie4_5", "ernie4_5", "Ernie4_5ForCausalLM", "", {}, true},
      {.name = "ernie4_5-moe", .types = "ernie4_5_moe", .model_class = "Ernie4_5_MoeForCausalLM",
       .keys = {kExperts, kExpertWidth, "expert_shared_feed_forward_length=0",
                "leading_dense_block_count interleave_moe_layer_step"},
       .turns_neighbours = true,
       .mixture = {.choice_bias = "mlp.moe_statics.e_score_correction_bias"}},
      {"paddleocr", "llama paddleocr_vl", "LlamaForCausalLM", "", {kNeedsSections}, false, Either,
       "attn_q attn_k attn_v attn_output"},
      {"hunyuan-dense", "hunyuan_v1_dense hunyuan_vl", "HunYuanDenseV1ForCausalLM", "",
       {"qk_norm:=true rope.scaling.alpha"}},
      {.name = "hunyuan-moe", .types = "hunyuan_v1_moe", .model_class = "HunYuanMoEV1ForCausalLM",
       .keys = {kExperts, kExpertWidth, kSharedWidth, "qk_norm:=true"}, .mixture = {"mlp.gate.wg"}},

      // Qwen.
      {"qwen2", "qwen2", "Qwen2ForCausalLM", "", {kSquare}},
      {"qwen2vl", "qwen2 qwen2_vl qwen2_5_vl qwen2_5_omni_thinker", "Qwen2ForCausalLM", "",
       {kSquare, kNeedsSections}},
      {"qwen2moe", "qwen2_moe", "Qwen2MoeForCausalLM", "",
       {kSquare, kExperts, kExpertWidth, kSharedWidth, "expert_weights_norm:=false"}, false, Own},
      {"qwen3", "qwen3", "Qwen3ForCausalLM"},
      {"qwen3vl", "qwen3 qwen3_vl", "Qwen3ForCausalLM", "", {kNeedsSections, "n_deepstack_layers"}},
      {"qwen3moe", "qwen3_moe", "Qwen3MoeForCausalLM", "", {kExperts, kExpertWidth}},
      {"qwen3vlmoe", "qwen3_moe qwen3_vl_moe qwen3_omni_moe_thinker", "Qwen3MoeForCausalLM", "",
       {kExperts, kExpertWidth, kNeedsSections, "n_deepstack_layers"}},
      {"qwen3next", "qwen3_next", "Qwen3NextForCausalLM", "",
       {kDeltaNet, kExperts, kExpertWidth, kSharedWidth}, false, Either, "", false, kPostAttention},
      {"qwen35", "qwen3_5_text", "Qwen3_5ForCausalLM", "", {kDeltaNet, kNeedsSections}, false,
       Either, "", false, kPostAttention},
      {"qwen35moe", "qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", "",
       {kDeltaNet, kNeedsSections, kExperts, kExpertWidth, kSharedWidth}, false, Either, "", false,
       kPostAttention},

      // Gemma.
      {"gemma", "gemma", "GemmaForCausalLM", "", {}, false, Tied},
      {"gemma2", "gemma2", "Gemma2ForCausalLM", "",
       {"attention.sliding_window=4096 window_period<attention.sliding_window_pattern=2",
        "attn_logit_softcapping=50 final_logit_softcapping=30 hidden_scale_blocks:=46"},
       false, Tied},
      {"gemma3", "gemma3_text", "Gemma3ForCausalLM", "",
       {"attention.sliding_window window_period<attention.sliding_window_pattern=6", kLocalRope,
        "optional_window:=true final_logit_softcapping hidden_scale_blocks:=62"}},
      {"gemma4", "gemma4_text gemma4_unified", "Gemma4ForCausalLM", "",
       {"attention.sliding_window window_list<attention.sliding_window_pattern", kLocalRope,
        "attention.key_length_swa attention.value_length_swa rope.dimension_count_swa",
        "attention.shared_kv_layers embedding_length_per_layer_input final_logit_softcapping=30",
        "rope_freqs:=true", kExperts, kExpertWidth},
       false, Either, "", false, "ffn_norm", {"router.proj", "", {"experts"}}},

      // DeepSeek, and those with its attention or its experts.
      {"deepseek2", "deepseek_v3 sarvam_mla glm4_moe_lite", "DeepseekV3ForCausalLM",
       "exp_probs_b.bias", {kLatent, kRouted}, true, Either, ""},
      {"deepseek2", "deepseek_v2", "DeepseekV2ForCausalLM", "ffn_gate_inp.weight",
       {kLatent, kRouted, "expert_gating_func=1"}, true, Either, ""},
      {"deepseek2", "youtu", "YoutuForCausalLM", "", {kLatent, kRouted}, true, Either, ""},
      {"dots1", "dots1", "Dots1ForCausalLM", "", {kRouted, "own_keys:=true"}, false, Own},
      {"minimax-m2", "minimax_m2", "MiniMaxM2ForCausalLM", "",
       {kExperts, kExpertWidth, "expert_gating_func=2 qk_norm:=true"}, false, Own, "", false,
       "ffn_norm", mixtral},

      // GLM.
      {"chatglm", "glm", "GlmForCausalLM", "", {kSquare}, true},
      {"glm4", "glm4 glm4v glm_ocr", "Glm4ForCausalLM", "", {kSections, kDraft}, true},
      {.name = "glm4moe", .types = "glm4_moe glm4v_moe solar_open",
       .model_class = "Glm4MoeForCausalLM", .keys = {kRouted, kSections, kDraft},
       .mlp_norm = kPostAttention},

      // OLMo and EXAONE.
      {"olmo", "olmo", "OlmoForCausalLM", "", {kLayerNorm, kSquare, "attention.clamp_kqv"}, true},
      {"olmo2", "olmo3", "Olmo3ForCausalLM", "attention.sliding_window",
       {kSquare, kWindows, "optional_window:=true"}, false, Own, ""},
      {"olmo2", "olmo2", "Olmo2ForCausalLM", "", {kSquare}, false, Own, ""},
      {"olmoe", "olmoe", "OlmoeForCausalLM", "",
       {kSquare, kExperts, "expert_weights_norm:=false own_keys:=true"}, false, Own, ""},
      {"exaone4", "exaone4", "Exaone4ForCausalLM", "",
       {kSquare, kWindows, "attention.sliding_window=4096 window_blocks:=64 rope_freqs:=true"}},
      {.name = "exaone-moe", .types = "exaone_moe", .model_class = "ExaoneMoeForCausalLM",
       .keys = {kRouted, kSharedWidth, kWindows, kDraft, "rope_freqs:=true"}, .head = Own},

      // Granite.
      {"granite", "granite granite_docling", "GraniteForCausalLM", "", {kGranite, kRopeTables},
       true, Either, kAllBiases},
      {"granitemoe", "granitemoeshared", "GraniteMoeSharedForCausalLM", "ffn_up_shexp.weight",
       {kGranite, kRopeTables, kExperts, "expert_shared_feed_forward_length=0"}, true, Either,
       kAllBiases, false, "ffn_norm", granite},
      {"granitemoe", "granitemoe", "GraniteMoeForCausalLM", "", {kGranite, kRopeTables, kExperts},
       true, Either, kAllBiases, false, "ffn_norm", granite},

      // Phi, GPT-OSS and Cohere.
      {"phi2", "phi", "PhiForCausalLM", "", {kLayerNorm, kSquare, "qk_norm:=false"}, false, Own,
       "attn_q attn_k attn_v attn_output ffn_up ffn_down output", true},
      {"phi3", "phi3 phi4_multimodal", "Phi3ForCausalLM", "", {kSquare, "rope_factors:=true"}},
      {"gpt-oss", "gpt_oss", "GptOssForCausalLM", "",
       {kExperts, kExpertWidth, kWindows, "window_period<attention.sliding_window_pattern=2"},
       false, Own,
       "attn_q attn_k attn_v attn_output ffn_gate_inp ffn_gate_exps ffn_up_exps ffn_down_exps",
       true, kPostAttention, {"mlp.router"}},
      {"command-r", "cohere", "CohereForCausalLM", "",
       {kLayerNorm, kSquare, "logit_scale least_qk_norm_blocks:=64"}, true, Tied},
      {"cohere2", "cohere2", "Cohere2ForCausalLM", "",
       {kLayerNorm, kSquare, kWindows, "logit_scale"}, true, Tied},

      // Others with LayerNorm.
      {"stablelm", "stablelm", "StableLmForCausalLM", "", {kLayerNorm, kSquare}, false, Own},
      {"starcoder2", "starcoder2", "Starcoder2ForCausalLM", "", {kLayerNorm, kSquare}, false,
       Either, kAllBiases, true},
      {"nemotron", "nemotron", "NemotronForCausalLM", "", {kLayerNorm, kSquare}, false, Own,
       kAllBiases},
      {"jais2", "jais2", "Jais2ForCausalLM", "", {kLayerNorm, kSquare, "own_keys:=true"}, false,
       Either, kAllBiases, true},
      {"gpt2", "gpt2", "GPT2LMHeadModel", "", {kLayerNorm, kSquare}, false, Either, kAllBiases,
       true},
  };
  // clang-format on
}

const std::vector<GgufArchitecture>& all_architectures() {
  static const std::vector<GgufArchitecture> architectures = declare_architectures();
  return architectures;
}

}  // namespace

const GgufArchitecture* gguf_architecture_for(std::string_view text_type) {
  if (text_type.ends_with("_text")) text_type.remove_suffix(5);
  const std::string with_ending = std::string(text_type) + "_text";
  for (const GgufArchitecture& architecture : all_architectures()) {
    for (const std::string_view type : split(architecture.types, ' ')) {
      if (type == text_type || type == with_ending) return &architecture;
    }
  }
  return nullptr;
}

const GgufArchitecture* gguf_architecture_of(const GgufModel& model) {
  const auto has = [&](std::string_view sign) {
    return model.keys.contains(sign) ||
           std::ranges::any_of(model.tensors, [&](const std::string& name) {
             return name.starts_with("blk.") && name.ends_with(sign);
           });
  };
  for (const GgufArchitecture& architecture : all_architectures()) {
    if (architecture.name == model.architecture &&
        (architecture.sign.empty() || has(architecture.sign)))
      return &architecture;
  }
  return nullptr;
}

Config gguf_keys(const GgufArchitecture& architecture, const Json& keys,
                 const std::filesystem::path& file) {
  std::vector<std::string_view> declared{gguf_keys_of::kAll};
  declared.insert(declared.end(), architecture.keys.begin(), architecture.keys.end());
  return {keys, file, declared};
}

}  // namespace bitpress
