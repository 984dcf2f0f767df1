// One declaration for each model type. Defaults are those of its config class in transformers.

#include "families/family.h"

namespace bitpress {
namespace {

constexpr std::string_view kLlama =
    "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads "
    "head_dim max_position_embeddings rms_norm_eps hidden_act attention_bias mlp_bias "
    "rope_parameters rope_scaling rope_theta=1e4";
constexpr std::string_view kWindows = "sliding_window=4096 layer_types";
constexpr std::string_view kQwenWindows =
    "sliding_window=4096 layer_types use_sliding_window=false max_window_layers=28";
constexpr std::string_view kQwenExperts =
    "num_experts<num_experts|num_local_experts num_experts_per_tok norm_topk_prob=false "
    "moe_intermediate_size decoder_sparse_step mlp_only_layers max_window_layers:=0";
constexpr std::string_view kQwen3_5 =
    "head_dim=256 partial_rotary_factor=0.25 attn_output_gate=true layer_types "
    "full_attention_interval=4 linear_num_key_heads=16 linear_key_head_dim=128 "
    "linear_num_value_heads=32 linear_value_head_dim=128 linear_conv_kernel_dim=4";

}  // namespace

std::span<const Family> all_families() {
  using enum Family::Experts;
  using enum Family::SeparateExperts;
  const DecoderStyle head_norms{.attention = {.head_norms = true}};
  static const std::vector<Family> families{
      {.types = "llama", .options = {kLlama, kWindows, "use_sliding_window"}},
      {.types = "mistral", .options = {kLlama, kWindows, "max_window_layers:=0"}},
      {.types = "smollm3",
       .tied_by_default = true,
       .options = {kLlama, kWindows,
                   "use_sliding_window rope_theta=2e6 no_rope_layers no_rope_layer_interval=4"}},
      {.types = "qwen2", .options = {kLlama, kQwenWindows}},
      {.types = "qwen3", .options = {kLlama, kQwenWindows, "head_dim=128"}, .style = head_norms},
      {.types = "qwen3_moe",
       .experts = OutputsFirst,
       .options = {kLlama, kQwenWindows, kQwenExperts},
       .style = head_norms},
      {.types = "qwen3_vl",
       .options = {kLlama, kQwenWindows, "head_dim=128 rope_theta=5e5"},
       .style = head_norms},
      {.types = "qwen3_vl_moe",
       .separate_experts = LoadIfReplaced,
       .options = {kLlama, kQwenWindows, kQwenExperts, "norm_topk_prob=true rope_theta=5e5"},
       .style = head_norms},
      {.types = "qwen3_5",
       .offset_norms = true,
       .options = {kLlama, kQwen3_5},
       .style = head_norms},
      {.types = "qwen3_5_moe",
       .offset_norms = true,
       .experts = OutputsFirst,
       .options = {kLlama, kQwen3_5, kQwenExperts,
                   "norm_topk_prob=true shared_expert_intermediate_size"},
       .style = head_norms},
      {.types = "gemma3",
       .offset_norms = true,
       .tied_by_default = true,
       .options = {kLlama, kWindows,
                   "num_attention_heads=8 num_key_value_heads=4 head_dim=256 scale_embedding:=true "
                   "hidden_act<hidden_activation=gelu_pytorch_tanh query_pre_attn_scalar=256 "
                   "rope_theta=1e6 rope_local_base_freq=1e4 "
                   "sliding_window_pattern<sliding_window_pattern|_sliding_window_pattern=6"},
       .style = {.norms = {"input_layernorm", "pre_feedforward_layernorm",
                           "post_attention_layernorm", "post_feedforward_layernorm"},
                 .attention = {.head_norms = true}}},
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
                 .layer_norm = true,
                 .attention = {"attn", "c_attn", "c_proj"},
                 .mlp = {"", "c_fc", "c_proj"}}},

      // These are compressed, but not run.
      {.types = "openai-gpt imagegpt", .conv1d = true, .base_prefix = "transformer."},
      {.types = "bloom", .base_prefix = "transformer."},
      {.types = "opt", .base_prefix = "model."},
      {.types = "t5 mt5 umt5 longt5", .probed_leaf = "wo"},
      {.types = "gemma gemma2 paligemma nemotron", .offset_norms = true},
      {.types = "qwen3_next", .offset_norms = true, .experts = OutputsFirst},
      {.types = "llama4", .experts = InputsFirst, .separate_experts = LoadIfQuantized},
      {.types = "gpt_oss", .experts = Interleaved},
  };
  return families;
}

}  // namespace bitpress
