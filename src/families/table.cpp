// One declaration for each model type. Defaults are those of its config class in transformers.

#include "families/family.h"

namespace bitpress {
namespace {

using Options = std::string_view;

constexpr Options kLlama =
    "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads "
    "head_dim max_position_embeddings rms_norm_eps hidden_act attention_bias mlp_bias "
    "rope_parameters rope_scaling rope_theta=1e4";
constexpr Options kWindows = "sliding_window=4096 layer_types";
constexpr Options kOneWindow = "sliding_window layer_types max_window_layers:=0";
constexpr Options kQwenWindows =
    "sliding_window=4096 layer_types use_sliding_window=false max_window_layers=28";
constexpr Options kQwenExperts =
    "num_experts<num_experts|num_local_experts num_experts_per_tok norm_topk_prob=false "
    "moe_intermediate_size decoder_sparse_step mlp_only_layers max_window_layers:=0";
constexpr Options kQwenDeltaNet =
    "head_dim=256 partial_rotary_factor=0.25 attn_output_gate=true layer_types "
    "full_attention_interval=4 linear_num_key_heads=16 linear_key_head_dim=128 "
    "linear_num_value_heads=32 linear_value_head_dim=128 linear_conv_kernel_dim=4";
constexpr Options kMixtralExperts =
    "num_experts<num_local_experts|num_experts num_experts_per_tok norm_topk_prob:=true "
    "moe_intermediate_size<intermediate_size";
constexpr Options kDeepSeekExperts =
    "num_experts<n_routed_experts|num_local_experts num_experts_per_tok moe_intermediate_size "
    "n_shared_experts=1 sigmoid_scores:=true norm_topk_prob=true routed_scaling_factor n_group "
    "topk_group first_k_dense_replace scoring_func";
constexpr Options kLatentAttention =
    "q_lora_rank=1536 kv_lora_rank=512 qk_nope_head_dim=128 qk_rope_head_dim=64 v_head_dim=128 "
    "rope_interleave=true";
constexpr Options kGemma =
    "num_attention_heads=8 num_key_value_heads=4 head_dim=256 scale_embedding:=true "
    "hidden_act<hidden_activation=gelu_pytorch_tanh";
constexpr Options kGemma2 =
    "sliding_window_pattern:=2 query_pre_attn_scalar=256 final_logit_softcapping=30 "
    "attn_logit_softcapping=50";
constexpr Options kGemma4 =
    "attention_multiplier:=1 needs_layer_types:=true rope_local_base_freq:=1e4 "
    "partial_rotary_factor "
    "global_head_dim=512 num_global_key_value_heads per_layer_config attention_k_eq_v "
    "num_kv_shared_layers use_double_wide_mlp final_logit_softcapping use_bidirectional_attention";
constexpr Options kGlm =
    "head_dim=128 partial_rotary_factor=0.5 rope_interleave:=true rms_norm_eps=1.5625e-7";
constexpr Options kGranite =
    "embedding_multiplier residual_multiplier logits_scaling attention_multiplier=1";
constexpr Options kCohere =
    "rms_norm_eps<layer_norm_eps=1e-5 logit_scale=0.0625 rope_interleave:=true "
    "use_parallel_residual:=true";
constexpr Options kEpsilon5 = "rms_norm_eps=1e-5";

std::vector<Family> declare_families() {
  using enum Family::Experts;
  using enum DecoderStyle::Norm;
  using enum DecoderStyle::QkNorm;
  using Style = DecoderStyle;
  const Style::Attention head_norms{.qk_norm = Head};
  const Style::Attention whole_norms{.qk_norm = Whole};
  const Style::Attention hunyuan_norms{.qk_norm = Head,
                                       .q_norm = "query_layernorm",
                                       .k_norm = "key_layernorm",
                                       .norms_after_rope = true};
  const Style::Norms gemma_norms{"input_layernorm", "pre_feedforward_layernorm",
                                 "post_attention_layernorm", "post_feedforward_layernorm"};
  const Style::Norms norms_after{"", "", "post_attention_layernorm", "post_feedforward_layernorm"};
  const Style::Norms glm_norms{.after_attention = "post_self_attn_layernorm",
                               .after_mlp = "post_mlp_layernorm"};
  const Style::Mlp fused_mlp{.gate = "", .up = "gate_up_proj", .fused = true};
  const Style::Mlp ungated_mlp{.gate = ""};
  const Style::Mixture qwen_shared{"mlp.shared_expert", "mlp.shared_expert_gate"};
  const Style::Mixture biased_choice{.choice_bias = true};
  return {
      // Llama, and its kin.
      {.types = "llama", .options = {kLlama, kWindows, "use_sliding_window"}},
      {.types = "internlm3 iquestcoder", .options = {kLlama, kEpsilon5}},
      {.types = "paddleocr_vl",
       .tied_by_default = true,
       .options = {kLlama, kEpsilon5, "head_dim=128 rope_theta=5e5"}},
      {.types = "mistral",
       .options = {kLlama, kOneWindow, "sliding_window=4096 num_key_value_heads=8"}},
      {.types = "ministral", .options = {kLlama, kOneWindow, "sliding_window=4096"}},
      {.types = "ministral3",
       .options = {kLlama, kOneWindow, kEpsilon5, "head_dim=128 llama_4_scaling:=true"}},
      {.types = "mixtral",
       .experts = OutputsFirst,
       .options = {kLlama, kOneWindow, kMixtralExperts, kEpsilon5, "rope_theta=1e6"}},
      {.types = "smollm3",
       .tied_by_default = true,
       .options = {kLlama, kWindows,
                   "use_sliding_window rope_theta=2e6 no_rope_layers no_rope_layer_interval=4"}},
      {.types = "llama4",
       .experts = InputsFirst,
       .options = {kLlama, kMixtralExperts, kEpsilon5,
                   "head_dim=128 rope_theta=5e5 rope_interleave:=true no_rope_layers "
                   "no_rope_layer_interval=4 layer_types attention_chunk_size=8192 use_qk_norm "
                   "attn_temperature_tuning=true attn_scale=0.1 floor_scale=8192 "
                   "intermediate_size<intermediate_size_mlp=16384 moe_layers n_shared_experts:=1 "
                   "decoder_sparse_step<interleave_moe_layer_step sigmoid_scores:=true "
                   "norm_topk_prob:=false"},
       .style = {.attention = {.qk_norm = HeadWithoutGains, .norms_after_rope = true},
                 .mlp = {"feed_forward"},
                 .mixture = {.shared = "feed_forward.shared_expert", .weighs_inputs = true}}},
      {.types = "cwm",
       .options = {kLlama, kWindows, kEpsilon5, "head_dim=128 needs_layer_types:=true"}},
      {.types = "arcee",
       .options = {kLlama, kEpsilon5, "hidden_act=relu2"},
       .style = {.mlp = ungated_mlp}},
      {.types = "helium",
       .options = {kLlama, "rope_theta=1e5 rms_norm_eps=1e-8 rope_interleave:=true"}},
      {.types = "seed_oss", .options = {kLlama, "head_dim=128"}},
      {.types = "ernie4_5",
       .tied_by_default = true,
       .options = {kLlama, kEpsilon5,
                   "head_dim=128 rope_theta=5e5 rope_interleave:=true attention_bias<use_bias "
                   "mlp_bias<use_bias"}},
      {.types = "ernie4_5_moe",
       .tied_by_default = true,
       .experts = OutputsFirst,
       .options =
           {kLlama, kEpsilon5,
            "rope_theta=5e5 rope_interleave:=true num_experts<moe_num_experts "
            "num_experts_per_tok<moe_k moe_intermediate_size norm_topk_prob:=true "
            "n_shared_experts<moe_num_shared_experts=2 moe_layer_end_index "
            "first_k_dense_replace<moe_layer_start_index=1 decoder_sparse_step<moe_layer_interval"},
       .style = {.mixture = biased_choice}},
      {.types = "hunyuan_v1_dense hunyuan_vl",
       .options = {kLlama, kEpsilon5, "rope_alpha:=true use_qk_norm"},
       .style = {.attention = hunyuan_norms}},
      {.types = "hunyuan_v1_moe",
       .experts = OutputsFirst,
       .options = {kLlama, kMixtralExperts, kEpsilon5,
                   "rope_alpha:=true use_qk_norm num_experts_per_tok<moe_topk n_shared_experts:=1"},
       .style = {.attention = hunyuan_norms, .mixture = {"mlp.shared_mlp"}}},

      // Qwen.
      {.types = "qwen2", .options = {kLlama, kQwenWindows}},
      {.types = "qwen2_vl qwen2_5_vl",
       .options = {kLlama, kQwenWindows, kEpsilon5, "rope_theta=1e6 max_window_layers=80"}},
      {.types = "qwen2_5_omni_thinker", .options = {kLlama, kQwenWindows, "rope_theta=1e6"}},
      {.types = "qwen2_moe",
       .experts = OutputsFirst,
       .options = {kLlama, kQwenWindows, kQwenExperts,
                   "shared_expert_intermediate_size needs_layer_types:=true"},
       .style = {.mixture = qwen_shared}},
      {.types = "qwen3",
       .options = {kLlama, kQwenWindows, "head_dim=128"},
       .style = {.attention = head_norms}},
      {.types = "qwen3_moe",
       .experts = OutputsFirst,
       .options = {kLlama, kQwenWindows, kQwenExperts},
       .style = {.attention = head_norms}},
      {.types = "qwen3_omni_moe_thinker",
       .experts = OutputsFirst,
       .options = {kLlama, kQwenWindows, kQwenExperts, "norm_topk_prob=true rope_theta=1e6"},
       .style = {.attention = head_norms}},
      {.types = "mellum",
       .experts = OutputsFirst,
       .options = {kLlama, kWindows, kQwenExperts,
                   "head_dim=128 norm_topk_prob=true mlp_layer_types needs_layer_types:=true",
                   "rope_theta=5e5 rope_local_base_freq:=1e4"},
       .style = {.attention = head_norms}},
      {.types = "qwen3_vl",
       .options = {kLlama, kQwenWindows, "head_dim=128 rope_theta=5e5"},
       .style = {.attention = head_norms}},
      {.types = "qwen3_vl_moe",
       .options = {kLlama, kQwenWindows, kQwenExperts, "norm_topk_prob=true rope_theta=5e5"},
       .style = {.attention = head_norms}},
      {.types = "qwen3_next",
       .offset_norms = true,
       .experts = OutputsFirst,
       .options = {kLlama, kQwenDeltaNet, kQwenExperts,
                   "norm_topk_prob=true shared_expert_intermediate_size"},
       .style = {.attention = {.qk_norm = Head, .fused_delta_net = true}, .mixture = qwen_shared}},
      {.types = "qwen3_5",
       .offset_norms = true,
       .options = {kLlama, kQwenDeltaNet},
       .style = {.attention = head_norms}},
      {.types = "qwen3_5_moe",
       .offset_norms = true,
       .experts = OutputsFirst,
       .options = {kLlama, kQwenDeltaNet, kQwenExperts,
                   "norm_topk_prob=true shared_expert_intermediate_size"},
       .style = {.attention = head_norms, .mixture = qwen_shared}},

      // Gemma.
      {.types = "gemma",
       .offset_norms = true,
       .tied_by_default = true,
       .options = {kLlama, kGemma,
                   "num_key_value_heads=16 hidden_act=gelu_pytorch_tanh gelu_means_tanh:=true"}},
      {.types = "gemma2",
       .offset_norms = true,
       .tied_by_default = true,
       .options = {kLlama, kWindows, kGemma, kGemma2},
       .style = {.norms = gemma_norms}},
      {.types = "vaultgemma",
       .offset_norms = true,
       .tied_by_default = true,
       .options = {kLlama, kWindows, kGemma, kGemma2},
       .style = {.norms = {"input_layernorm", "pre_feedforward_layernorm"}}},
      {.types = "gemma3",
       .offset_norms = true,
       .tied_by_default = true,
       .options = {kLlama, kWindows, kGemma,
                   "query_pre_attn_scalar=256 rope_theta=1e6 rope_local_base_freq=1e4 "
                   "sliding_window_pattern<sliding_window_pattern|_sliding_window_pattern=6"},
       .style = {.norms = gemma_norms, .attention = head_norms}},
      {.types = "gemma4",
       .tied_by_default = true,
       .experts = OutputsFirst,
       .options =
           {kLlama, kWindows, kGemma, kGemma4,
            "sliding_window=512 hidden_size_per_layer_input=256 enable_moe_block=false num_experts",
            "num_experts_per_tok<top_k_experts moe_intermediate_size norm_topk_prob:=true"},
       .style = {.norms = gemma_norms,
                 .attention = {.qk_norm = Head, .value_norm = true},
                 .mixture = {.beside_mlp = true},
                 .layer_scalars = true}},
      {.types = "gemma4_unified",
       .tied_by_default = true,
       .options = {kLlama, kWindows, kGemma, kGemma4, "sliding_window=1024"},
       .style = {.norms = gemma_norms,
                 .attention = {.qk_norm = Head, .value_norm = true},
                 .layer_scalars = true}},

      // DeepSeek, and those with its attention or its experts.
      {.types = "deepseek_v2",
       .experts = OutputsFirst,
       .options =
           {kLlama, kLatentAttention, kDeepSeekExperts,
            "n_shared_experts=2 sigmoid_scores:=false norm_topk_prob:=false topk_method=greedy"}},
      {.types = "deepseek_v3",
       .experts = OutputsFirst,
       .options = {kLlama, kLatentAttention, kDeepSeekExperts,
                   "routed_scaling_factor=2.5 n_group=8 topk_group=4 first_k_dense_replace=3"},
       .style = {.mixture = biased_choice}},
      {.types = "sarvam_mla",
       .experts = OutputsFirst,
       .options = {kLlama, kLatentAttention, kDeepSeekExperts,
                   "q_lora_rank=null routed_scaling_factor=2.5 first_k_dense_replace=1"},
       .style = {.mixture = biased_choice}},
      {.types = "youtu", .tied_by_default = true, .options = {kLlama, kLatentAttention}},
      {.types = "dots1",
       .experts = OutputsFirst,
       .options = {kLlama, kWindows, kDeepSeekExperts, "max_window_layers=62 norm_topk_prob=false"},
       .style = {.attention = head_norms, .mixture = biased_choice}},
      {.types = "solar_open",
       .experts = OutputsFirst,
       .options = {kLlama, kDeepSeekExperts, kEpsilon5,
                   "head_dim=128 rope_theta=1e6 first_k_dense_replace:=0 partial_rotary_factor"},
       .style = {.mixture = biased_choice}},
      {.types = "minimax_m2",
       .experts = OutputsFirst,
       .options = {kLlama, kMixtralExperts,
                   "head_dim=128 rope_theta=5e6 partial_rotary_factor rotary_dim "
                   "sigmoid_scores:=true scoring_func use_qk_norm"},
       .style = {.attention = whole_norms, .mixture = biased_choice}},

      // GLM.
      {.types = "glm", .options = {kLlama, kGlm}, .style = {.mlp = fused_mlp}},
      {.types = "glm4", .options = {kLlama, kGlm}, .style = {.norms = glm_norms, .mlp = fused_mlp}},
      {.types = "glm4v glm_ocr",
       .options = {kLlama, kEpsilon5, "partial_rotary_factor rope_interleave:=true"},
       .style = {.norms = glm_norms, .mlp = fused_mlp}},
      {.types = "glm4_moe glm4v_moe",
       .experts = OutputsFirst,
       .options = {kLlama, kDeepSeekExperts, kEpsilon5,
                   "partial_rotary_factor=0.5 use_qk_norm=false first_k_dense_replace=1"},
       .style = {.attention = head_norms, .mixture = biased_choice}},
      {.types = "glm4_moe_lite",
       .experts = OutputsFirst,
       .options = {kLlama, kLatentAttention, kDeepSeekExperts, kEpsilon5,
                   "routed_scaling_factor=1.8 first_k_dense_replace:=1 mlp_layer_types"},
       .style = {.mixture = biased_choice}},

      // OLMo, and EXAONE, which has its norms.
      {.types = "olmo",
       .options = {kLlama, "rms_norm_eps:=1e-5 clip_qkv"},
       .style = {.norm = LayerWithoutWeights}},
      {.types = "olmo2",
       .options = {kLlama, kEpsilon5},
       .style = {.norms = norms_after, .attention = whole_norms}},
      {.types = "olmo3",
       .options = {kLlama, kWindows, kEpsilon5,
                   "sliding_window_pattern:=4 rope_theta=5e5 rope_local_base_freq<rope_theta=5e5"},
       .style = {.norms = norms_after, .attention = whole_norms}},
      {.types = "olmoe",
       .experts = OutputsFirst,
       .options = {kLlama, kMixtralExperts, kEpsilon5, "norm_topk_prob clip_qkv"},
       .style = {.attention = whole_norms}},
      {.types = "flex_olmo",
       .experts = OutputsFirst,
       .options = {kLlama, kMixtralExperts, "norm_topk_prob rope_theta=5e5"},
       .style = {.norms = norms_after, .attention = whole_norms}},
      {.types = "exaone4",
       .options = {kLlama, kWindows, kEpsilon5,
                   "sliding_window_pattern=4 rope_layers:=sliding_if_any"},
       .style = {.norms = norms_after, .attention = head_norms}},
      {.types = "exaone_moe",
       .experts = OutputsFirst,
       .options =
           {kLlama, kWindows, kDeepSeekExperts, kEpsilon5,
            "sliding_window_pattern=4 rope_layers:=sliding_if_any num_experts mlp_layer_types",
            "n_shared_experts<num_shared_experts=1 routed_scaling_factor=2.5",
            "first_k_dense_replace=1"},
       .style = {.attention = head_norms, .mixture = biased_choice}},

      // Granite.
      {.types = "granite granite_docling", .options = {kLlama, kGranite}},
      {.types = "granitemoe",
       .experts = OutputsFirst,
       .options = {kLlama, kGranite, kMixtralExperts}},
      {.types = "granitemoeshared",
       .experts = OutputsFirst,
       .options = {kLlama, kGranite, kMixtralExperts,
                   "shared_expert_intermediate_size<shared_intermediate_size"},
       .style = {.mlp = {"", "", "input_linear", "output_linear", true},
                 .mixture = {"shared_mlp"}}},
      {.types = "hyperclovax",
       .options = {kLlama,
                   "embedding_multiplier residual_multiplier attention_multiplier "
                   "logit_scale<logits_scaling use_post_norm"},
       .style = {.norms = {.after_attention = "post_norm1", .after_mlp = "post_norm2"}}},

      // Phi, GPT-OSS and Cohere.
      {.types = "phi",
       .options = {kLlama,
                   "hidden_act=gelu_new rms_norm_eps<layer_norm_eps=1e-5 partial_rotary_factor=0.5 "
                   "use_parallel_residual:=true use_qk_norm<qk_layernorm=false"},
       .style = {.final_norm = "final_layernorm",
                 .norm = Layer,
                 .attention = {.out = "dense",
                               .qk_norm = Head,
                               .q_norm = "q_layernorm",
                               .k_norm = "k_layernorm"},
                 .mlp = {"mlp", "", "fc1", "fc2"}}},
      {.types = "phi3 phi4_multimodal",
       .options = {kLlama, kOneWindow, kEpsilon5,
                   "partial_rotary_factor original_max_position_embeddings"},
       .style = {.attention = {.qkv = "qkv_proj"}, .mlp = fused_mlp}},
      {.types = "gpt_oss",
       .experts = Interleaved,
       .options = {kLlama, kWindows, kMixtralExperts, kEpsilon5,
                   "head_dim=64 rope_theta=1.5e5 sliding_window=128 sliding_window_pattern:=2",
                   "swiglu_limit=7 swiglu_alpha=1.702"},
       .style = {.attention = {.sinks = true}}},
      {.types = "cohere",
       .tied_by_default = true,
       .options = {kLlama, kCohere, "rope_theta=5e5 use_qk_norm=false"},
       .style = {.norm = LayerWithoutBias, .attention = {.qk_norm = HeadOwnGains}}},
      {.types = "cohere2",
       .tied_by_default = true,
       .options = {kLlama, kWindows, kCohere, "sliding_window_pattern=4 rope_layers:=sliding"},
       .style = {.norm = LayerWithoutBias}},

      // Others with LayerNorm.
      {.types = "stablelm",
       .options = {kLlama,
                   "rms_norm_eps<layer_norm_eps=1e-5 partial_rotary_factor=0.25 "
                   "use_parallel_residual attention_bias<use_qkv_bias"},
       .style = {.norm = Layer}},
      {.types = "starcoder2",
       .tied_by_default = true,
       .options = {kLlama, kOneWindow,
                   "hidden_act=gelu_pytorch_tanh rms_norm_eps<norm_epsilon=1e-5 "
                   "attention_bias<use_bias=true"},
       .style = {.norm = Layer, .mlp = {"mlp", "", "c_fc", "c_proj"}}},
      {.types = "nemotron",
       .offset_norms = true,
       .options = {kLlama, "hidden_act=relu2 rms_norm_eps<norm_eps=1e-5 partial_rotary_factor=0.5"},
       .style = {.norm = Layer, .mlp = ungated_mlp}},
      {.types = "jais2",
       .options = {kLlama, "hidden_act=relu2 rms_norm_eps<layer_norm_eps=1e-5"},
       .style = {.norm = Layer, .mlp = ungated_mlp}},
      {.types = "gpt2",
       .conv1d = true,
       .tied_by_default = true,
       .base_prefix = "transformer.",
       .options = {"num_hidden_layers<n_layer=12 hidden_size<n_embd=768 intermediate_size<n_inner "
                   "mlp_ratio:=4 num_attention_heads<n_head=12 scale_attn_weights "
                   "max_position_embeddings<n_positions=1024 rms_norm_eps<layer_norm_epsilon=1e-5 "
                   "hidden_act<activation_function=gelu_new"},
       .style = {.prefix = "transformer.",
                 .embedding = "wte",
                 .positions = "wpe",
                 .blocks = "h",
                 .final_norm = "ln_f",
                 .norms = {"ln_1", "ln_2"},
                 .norm = Layer,
                 .attention = {"attn", "c_attn", "c_proj"},
                 .mlp = {"mlp", "", "c_fc", "c_proj"}}},

      // Models with a tower before an ordinary decoder. LLaVA's configs leave Llama's sizes out.
      {.types = "llava llava_next llava_next_video vipllava video_llava",
       .options =
           {"num_hidden_layers=32 hidden_size=4096 intermediate_size=11008 num_attention_heads=32"},
       .wraps_text = true},
      {.types =
           "mistral3 smolvlm idefics2 idefics3 llava_onevision llava_onevision1_5 internvl "
           "aya_vision "
           "deepseek_vl deepseek_vl_hybrid exaone4_5 glm46v glmga got_ocr2 hyperclovax_vision_v2 "
           "lighton_ocr minicpm_ocr minicpmv4_6 minicpmv4_7 ovis2 ovis2_5 video_llama_3",
       .wraps_text = true},

      // These are compressed, but not run.
      {.types = "openai-gpt imagegpt", .conv1d = true, .base_prefix = "transformer."},
      {.types = "bloom", .base_prefix = "transformer."},
      {.types = "opt", .base_prefix = "model."},
      {.types = "paligemma", .offset_norms = true},
  };
}

}  // namespace

std::span<const Family> all_families() {
  static const std::vector<Family> families = declare_families();
  return families;
}

}  // namespace bitpress
