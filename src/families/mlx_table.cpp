// The model types of mlx-lm 0.32 that bitpress knows too.

#include <algorithm>

#include "base/strings.h"
#include "families/mlx_architecture.h"

namespace bitpress {
namespace {

using MlxHead = MlxArchitecture::Head;

constexpr std::string_view kMlxWrapped = "language_model.model.";
constexpr std::string_view kSavedWrapped = "model.language_model.";
constexpr std::string_view kMlxMixtral = ".mlp.>.block_sparse_moe.";
constexpr std::string_view kMlxAnyBias = "_proj.bias";
constexpr std::string_view kMlxQwenExperts =
    "head_dim num_experts norm_topk_prob decoder_sparse_step=1 mlp_only_layers=[]";
constexpr std::string_view kMlxDeltaNet =
    "head_dim full_attention_interval partial_rotary_factor rope_parameters";
constexpr std::string_view kMlxDeltaNetExperts =
    "head_dim full_attention_interval partial_rotary_factor rope_parameters num_experts "
    "norm_topk_prob decoder_sparse_step=1 mlp_only_layers=[]";
constexpr std::string_view kMlxGemma3 =
    "head_dim query_pre_attn_scalar sliding_window sliding_window_pattern rope_local_base_freq";
constexpr std::string_view kMlxGemma4 =
    "head_dim global_head_dim num_global_key_value_heads sliding_window "
    "hidden_size_per_layer_input num_kv_shared_layers=0 use_double_wide_mlp=false "
    "final_logit_softcapping=null";
constexpr std::string_view kMlxLatent = "norm_topk_prob first_k_dense_replace";

const MlxArchitecture kMlxArchitectures[] = {
    // Llama, and its kin.
    {.types = "llama smollm3 iquestcoder internlm3 seed_oss olmo2 olmo3 granite hunyuan_v1_dense"},
    {.types = "mistral", .ignores = "sliding_window"},
    {.types = "ministral3", .keys = "rope_parameters", .lacks = kMlxAnyBias},
    {.types = "mixtral",
     .keys = "num_local_experts",
     .ignores = "sliding_window rope_scaling head_dim",
     .renames = kMlxMixtral},
    {.types = "llama4",
     .keys = "head_dim rope_scaling=null attention_bias=false",
     .prefix = kMlxWrapped,
     .head = MlxHead::Own,
     .stack = "experts",
     .takes_one_expert = true},
    {.types = "helium", .keys = "head_dim", .ignores = "rope_scaling"},
    {.types = "ernie4_5", .keys = "head_dim use_bias=false", .ignores = "rope_scaling"},
    {.types = "mistral3 llava",
     .ignores = "sliding_window",
     .prefix = kMlxWrapped,
     .text_types = "llama mistral ministral3"},

    // Qwen.
    {.types = "qwen2", .ignores = "sliding_window"},
    {.types = "qwen2_vl qwen2_5_vl",
     .ignores = "sliding_window",
     .prefix = kMlxWrapped,
     .saved_prefix = "model."},
    {.types = "qwen2_moe",
     .keys = "num_experts",
     .ignores = "sliding_window rope_scaling norm_topk_prob",
     .head = MlxHead::Own},
    {.types = "qwen3", .keys = "head_dim", .ignores = "sliding_window", .lacks = kMlxAnyBias},
    {.types = "qwen3_moe",
     .keys = kMlxQwenExperts,
     .ignores = "sliding_window rope_scaling",
     .lacks = kMlxAnyBias},
    {.types = "mellum", .keys = "head_dim num_experts norm_topk_prob", .lacks = kMlxAnyBias},
    {.types = "qwen3_vl",
     .keys = "head_dim",
     .prefix = kMlxWrapped,
     .saved_prefix = kSavedWrapped,
     .lacks = kMlxAnyBias},
    {.types = "qwen3_vl_moe",
     .keys = kMlxQwenExperts,
     .ignores = "rope_scaling",
     .prefix = kMlxWrapped,
     .saved_prefix = kSavedWrapped,
     .head = MlxHead::Own,
     .lacks = kMlxAnyBias},
    {.types = "qwen3_next", .keys = kMlxDeltaNetExperts, .adds_one = true},
    {.types = "qwen3_5",
     .keys = kMlxDeltaNet,
     .prefix = kMlxWrapped,
     .saved_prefix = kSavedWrapped,
     .adds_one = true},
    {.types = "qwen3_5_moe",
     .keys = kMlxDeltaNetExperts,
     .prefix = kMlxWrapped,
     .saved_prefix = kSavedWrapped,
     .adds_one = true},
    {.types = "qwen3_5_text qwen3_5_moe_text",
     .keys = kMlxDeltaNetExperts,
     .prefix = kMlxWrapped,
     .saved_prefix = "model.",
     .adds_one = true,
     .is_unwrapped = true},

    // Gemma.
    {.types = "gemma",
     .keys = "head_dim",
     .ignores = "rope_scaling",
     .head = MlxHead::Tied,
     .lacks = kMlxAnyBias},
    {.types = "gemma2",
     .keys = "head_dim query_pre_attn_scalar",
     .ignores = "sliding_window rope_scaling",
     .head = MlxHead::Tied,
     .lacks = kMlxAnyBias},
    {.types = "gemma3_text", .keys = kMlxGemma3, .lacks = kMlxAnyBias},
    {.types = "gemma3", .keys = kMlxGemma3, .prefix = kMlxWrapped, .lacks = kMlxAnyBias},
    {.types = "gemma4_text",
     .keys = kMlxGemma4,
     .stack = "experts.switch_glu",
     .lacks = kMlxAnyBias},
    {.types = "gemma4 gemma4_unified",
     .keys = kMlxGemma4,
     .prefix = kMlxWrapped,
     .saved_prefix = kSavedWrapped,
     .stack = "experts.switch_glu",
     .lacks = kMlxAnyBias},

    // DeepSeek, and those with its attention or its experts.
    {.types = "deepseek_v2",
     .keys = R"(rope_scaling={"type":"yarn","factor":1.0})",
     .head = MlxHead::Own},
    {.types = "deepseek_v3 glm4_moe_lite",
     .keys = kMlxLatent,
     .ignores = "rope_interleave",
     .head = MlxHead::Own,
     .splits_latent = true},
    {.types = "dots1", .ignores = "sliding_window", .stack = "experts"},
    {.types = "solar_open glm4_moe",
     .keys = "head_dim first_k_dense_replace partial_rotary_factor rope_scaling=null",
     .ignores = "rope_scaling",
     .head = MlxHead::Own},
    {.types = "minimax_m2",
     .keys = "head_dim num_local_experts rotary_dim shared_intermediate_size=0",
     .ignores = "rope_scaling",
     .renames = kMlxMixtral},
    {.types = "glm", .keys = "head_dim", .ignores = "rope_scaling partial_rotary_factor"},
    {.types = "glm4",
     .keys = "head_dim partial_rotary_factor",
     .ignores = "rope_scaling",
     .head = MlxHead::Own},

    // Others.
    {.types = "olmoe", .keys = "num_experts", .ignores = "clip_qkv"},
    {.types = "exaone4",
     .keys = "head_dim layer_types window_letters rope_scaling=null sliding_window=null"},
    {.types = "exaone_moe",
     .keys = "head_dim layer_types is_moe_layer",
     .renames = ".mlp.e_score_correction_bias>.mlp.gate.e_score_correction_bias"},
    {.types = "granitemoe", .keys = "num_local_experts"},
    {.types = "phi",
     .keys = "partial_rotary_factor",
     .ignores = "rope_scaling",
     .head = MlxHead::Own,
     .lacks = ".q_layernorm."},
    {.types = "phi3", .keys = "partial_rotary_factor", .ignores = "sliding_window short_factor"},
    {.types = "gpt_oss",
     .keys = "head_dim num_local_experts layer_types",
     .ignores = "swiglu_limit",
     .head = MlxHead::Own,
     .stack = "experts"},
    {.types = "cohere", .ignores = "rope_scaling", .head = MlxHead::Tied},
    {.types = "cohere2",
     .keys = "head_dim sliding_window_pattern",
     .ignores = "rope_scaling",
     .head = MlxHead::Tied},
    {.types = "stablelm",
     .keys = "partial_rotary_factor use_qkv_bias=false",
     .ignores = "rope_scaling",
     .head = MlxHead::Own},
    {.types = "starcoder2", .ignores = "sliding_window rope_scaling"},
    {.types = "nemotron", .keys = "partial_rotary_factor"},
    {.types = "gpt2", .keys = "n_ctx", .saved_prefix = "transformer.", .head = MlxHead::Tied},
};

// Types that mlx-lm has a file for, with another model in it.
constexpr std::pair<std::string_view, std::string_view> kMlxMisfits[] = {
    {"llama4_text", "has no experts"},
    {"ernie4_5_moe", "drops the bias that steers its choice of experts"},
    {"olmo", "is the one from before transformers had it, with other tensors"},
};

}  // namespace

const MlxArchitecture* mlx_architecture_for(std::string_view model_type) {
  for (const MlxArchitecture& architecture : kMlxArchitectures) {
    if (std::ranges::count(split(architecture.types, ' '), model_type) > 0) return &architecture;
  }
  return nullptr;
}

std::string mlx_refusal(const Family& family) {
  const std::string type = show_json(family.model_type);
  if (const MlxArchitecture* architecture = mlx_architecture_for(family.model_type)) {
    const bool fits = architecture->text_types.empty() ||
                      std::ranges::count(split(architecture->text_types, ' '), family.text_type);
    return fits ? "" : "mlx-lm has no " + type + " model around " + show_json(family.text_type);
  }
  for (const auto& [misfit, why] : kMlxMisfits) {
    if (misfit == family.model_type) return "mlx-lm's " + type + " model " + std::string(why);
  }
  return family.options.empty() ? "bitpress does not know mlx-lm's names for the type " + type
                                : "mlx-lm 0.32 has no model of the type " + type;
}

bool is_split_by_mlx(const MlxArchitecture& architecture, std::string_view name) {
  return architecture.splits_latent && name.ends_with(".kv_b_proj.weight");
}

bool is_offset_in_mlx(std::string_view name) {
  return name.ends_with("norm.weight") && !name.ends_with("linear_attn.norm.weight");
}

}  // namespace bitpress
