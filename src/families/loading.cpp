#include "families/loading.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"

namespace bitpress {
namespace {

using enum Loading::SeparateExperts;
using Fusion = Loading::Fusion;

// Towers' modules need no renames, as manifests cover them with a pattern.
constexpr std::string_view kLikeLlava =
    "^language_model.model.>model.language_model. ^language_model.lm_head>lm_head";
constexpr std::string_view kLikeQwen2Vl = "^model.layers.>model.language_model.layers.";
constexpr std::string_view kLikeMixtral = ".block_sparse_moe.>.mlp.";

constexpr std::string_view kReshapes =
    "it splits or joins this family's tensors only in a plain checkpoint";
constexpr std::string_view kLeavesBuffers =
    "auto-round's loader leaves this family's buffers unset";
constexpr std::string_view kOwnLinears = "auto-round's loader does not know this family's layers";

const std::pair<std::string_view, Loading> kLoadings[] = {
    // A language model behind a tower.
    {"audioflamingo3 aya_vision fuyu gemma3 glmasr got_ocr2 internvl llava llava_next "
     "llava_next_video llava_onevision mistral3 mllama musicflamingo paligemma pp_chart2table "
     "qwen2_audio video_llava vipllava voxtral",
     {.renames = kLikeLlava}},
    {"granite_speech granite_speech_plus",
     {.renames = "^language_model.model.>model.language_model. ^language_model.lm_head>lm_head "
                 "^encoder.>model.encoder.",
      .towers = "encoder"}},
    {"aria", {.renames = kLikeLlava, .keeps_experts_fused = true}},
    {"qwen2_vl qwen2_5_vl qwen2_5_omni_thinker qwen3_omni_moe_thinker hunyuan_vl paddleocr_vl",
     {.renames = kLikeQwen2Vl, .vllm_renames = "^model.layers.>language_model.model.layers."}},
    {"unlimited_ocr", {.renames = kLikeQwen2Vl}},
    {"llava_onevision1_5",
     {.renames = "^model.model.>model. ^model.layers.>model.language_model.layers."}},
    {"kimi_k25",
     {.renames = "^language_model.model.>model.language_model. ^language_model.lm_head>lm_head "
                 ".blocks.>.layers.",
      .fault = kReshapes}},
    {"hyperclovax_vision_v2", {.renames = "^model.vision_projector>model.projector"}},
    {"cosmos3_omni",
     {.renames = "^layers.>model.language_model.layers. .to_q>.q_proj .to_k>.k_proj .to_v>.v_proj "
                 ".to_out>.o_proj",
      .towers = "blocks merger deepstack_merger_list"}},
    {"t5gemma2",
     {.renames = "^model.encoder.layers.>model.encoder.text_model.layers.",
      .other_linears = "lm_head.out_proj"}},

    // Experts.
    {"mixtral minimax", {.renames = kLikeMixtral, .numbered_experts = true}},
    {"minimax_m2", {.renames = kLikeMixtral, .numbered_experts = true, .vllm_needs_numbers = true}},
    {"phimoe",
     {.renames = ".block_sparse_moe.gate>.mlp.router .block_sparse_moe.>.mlp.",
      .numbered_experts = true,
      .vllm_needs_numbers = true}},
    {"minimax_m3_vl", {.numbered_experts = true, .vllm_needs_numbers = true, .fault = kReshapes}},
    {"lfm2_moe", {.numbered_experts = true, .vllm_needs_numbers = true}},
    {"llama4 llama4_text", {.separate_experts = LoadIfQuantized, .fusion = Fusion::InputsFirst}},
    {"qwen3_vl_moe", {.separate_experts = LoadIfReplaced, .fusion = Fusion::InputsFirst}},
    {"gpt_oss",
     {.vllm_renames = ".self_attn.>.attn.",
      .separate_experts = LoadIfReplaced,
      .fusion = Fusion::Interleaved,
      .vllm_needs_fused = true,
      .fault = "auto-round's loader confuses this family's gate and up columns"}},
    {"granitemoe granitemoeshared granitemoehybrid",
     {.separate_experts = LoadIfReplaced, .fusion = Fusion::AsLinears}},
    {"gemma4 gemma4_text granitemoe_swa minimax_m3_vl_text mistral4 zaya",
     {.separate_experts = LoadIfReplaced}},
    {"lara_mini", {.separate_experts = LoadIfReplaced, .fault = kReshapes}},
    {"hy_v4", {.renames = ".linear_gate>.gate_proj", .separate_experts = LoadIfReplaced}},
    {"hy_v4_vl",
     {.renames = "^model.layers.>model.language_model.layers. .linear_gate>.gate_proj",
      .separate_experts = LoadIfReplaced}},
    {"aria_text jetmoe inkling_text", {.keeps_experts_fused = true}},
    {"hy_v3", {.renames = ".shared_mlp.>.shared_experts."}},
    {"laguna", {.renames = ".shared_expert.>.shared_experts."}},
    {"nemotron_h", {.renames = "^backbone.>model.", .vllm_renames = "^backbone.>model."}},
    {"nemotron_h_omni", {.renames = ".backbone.>.model."}},
    {"deepseek_v4",
     {.renames = "^layers.>model.layers. ^head>lm_head .attn.>.self_attn. .ffn.>.mlp. "
                 ".indexer.compressor.>.compressor.indexer. "
                 ".indexer.weights_proj>.compressor.indexer.scorer.weights_proj "
                 ".indexer.wq_b>.compressor.indexer.q_b_proj .wq_a>.q_a_proj .wq_b>.q_b_proj "
                 ".wkv>.kv_proj .wgate>.gate_proj .wo_a>.o_a_proj .wo_b>.o_b_proj .w1>.gate_proj "
                 ".w2>.down_proj .w3>.up_proj",
      .float_leaves = "wo_a wgate",
      .numbered_experts = true,
      .vllm_needs_numbers = true}},

    // Other renames.
    {"gpt_neox", {.renames = "^embed_out>lm_head"}},
    {"exaone",
     {.renames = "^transformer.h.>model.layers. .attn.attention.>.self_attn. .out_proj>.o_proj "
                 ".c_fc_0>.gate_proj .c_fc_1>.up_proj .c_proj>.down_proj"}},
    {"axk2",
     {.renames = ".W_down>.mlp.fc1 .W_up>.mlp.fc2 .self_attn.q_b_proj>.self_attn.q_gate_proj"}},
    {"lfm3 lfm3_vl", {.renames = ".self_attn.gate_proj>.self_attn.g_proj"}},
    {"cohere_asr",
     {.renames = ".transf_decoder._decoder.>.decoder. .first_sub_layer.>.self_attn. "
                 ".second_sub_layer.>.encoder_attn. .third_sub_layer.>.mlp. .query_net>.q_proj "
                 ".key_net>.k_proj .value_net>.v_proj .out_projection>.o_proj .dense_in>.fc1 "
                 ".dense_out>.fc2 .linear_q>.q_proj .linear_k>.k_proj .linear_v>.v_proj "
                 ".linear_out>.o_proj .linear_pos>.relative_k_proj",
      .decodes_on_load = true}},
    {"ultravbert", {.renames = "^head.linear>projection_head.linear ^head.decoder>lm_head"}},
    {"ultrabert", {.renames = "^ultrabert.>model. ^cls>head.decoder"}},

    // Heads that are tied, and not called lm_head.
    {"bert big_bird deberta deberta-v2 ernie fnet layoutlm megatron-bert mra "
     "nystromformer roc_bert roformer squeezebert tapas yoso",
     {.other_linears = "cls.predictions.decoder"}},
    {"bert-generation camembert data2vec-text esm longformer mpnet roberta "
     "roberta-prelayernorm xlm-roberta xlm-roberta-xl xmod",
     {.other_linears = "lm_head.decoder"}},
    {"mobilebert", {.other_linears = "cls.predictions.decoder cls.predictions.dense"}},
    {"luke", {.other_linears = "lm_head.decoder entity_predictions.decoder"}},
    {"albert", {.other_linears = "predictions.decoder"}},
    {"biogpt trocr", {.other_linears = "output_projection"}},
    {"canary moonshine whisper", {.other_linears = "proj_out"}},
    {"convbert electra", {.other_linears = "generator_lm_head"}},
    {"distilbert", {.other_linears = "vocab_projector"}},
    {"encoder-decoder", {.other_linears = "decoder.cls.predictions.decoder"}},
    {"flaubert xlm", {.other_linears = "pred_layer.proj"}},
    {"gpt_neox_japanese", {.other_linears = "embed_out"}},
    {"kosmos-2.5", {.other_linears = "text_model.lm_head"}},
    {"speecht5", {.other_linears = "text_decoder_postnet.lm_head"}},
    {"t5gemma", {.other_linears = "lm_head.out_proj"}},
    {"xlnet", {.other_linears = "lm_loss"}},

    // Code that reads layers' weights.
    {"t5 mt5 umt5 longt5 pop2piano switch_transformers",
     {.float_leaves = "wo", .decodes_on_load = true}},
    {"nllb-moe seamless_m4t seamless_m4t_v2", {.float_leaves = "fc2"}},
    {"wavlm", {.float_leaves = "q_proj k_proj v_proj out_proj"}},
    {"git",
     {.float_leaves = "dense"}},  // auto-round skips all that is named like its head, "output"
    {"prophetnet", {.float_leaves = "relative_pos_embeddings"}},
    {"rwkv", {.float_leaves = "output value", .decodes_on_load = true}},
    {"modernbert modernbert-decoder", {.other_linears = "decoder", .decodes_on_load = true}},
    {"ergo falcon_mamba gpt_bigcode mamba mamba2 mistral_large4 modernvbert nanochat "
     "neomme recurrent_gemma",
     {.decodes_on_load = true}},

    // What loaders cannot do.
    {"jina_embeddings_v3 nomic_bert param2moe sarvam_moe",
     {.float_leaves = "wqkv query_key_value", .decodes_on_load = true, .fault = kReshapes}},
    {"gte", {.float_leaves = "qkv_proj up_gate_proj", .decodes_on_load = true, .fault = kReshapes}},
    {"falcon ibert", {.decodes_on_load = true, .fault = kOwnLinears}},
    {"gemma3n_text gpt_neo", {.fault = kLeavesBuffers}},
    {"bailing_hybrid kimi_linear olmo_hybrid ovis2_5 qianfan_ocr", {.fault = kReshapes}},
};

Loading loading_named(std::string_view model_type) {
  for (const auto& [types, loading] : kLoadings) {
    if (std::ranges::count(split(types, ' '), model_type) > 0) return loading;
  }
  return {};
}

std::string in_experts(std::string name, std::string_view renames) {
  return contains(name, ".experts.") ? renamed(std::move(name), renames) : name;
}

}  // namespace

Loading loading_of(std::string_view model_type, std::string_view text_type) {
  Loading loading = loading_named(model_type);
  if (loading.separate_experts == Load && !loading.numbered_experts) {
    const Loading text = loading_named(text_type);
    loading.separate_experts = text.separate_experts;
    loading.fusion = text.fusion;
    loading.numbered_experts |= text.numbered_experts;
    loading.vllm_needs_numbers |= text.vllm_needs_numbers;
    loading.vllm_needs_fused |= text.vllm_needs_fused;
  }
  return loading;
}

std::string renamed(std::string module, std::string_view renames) {
  if (renames.empty()) return module;
  for (std::string_view rename : split(renames, ' ')) {
    const bool at_start = rename.starts_with('^');
    rename.remove_prefix(at_start);
    const std::string_view old = rename.substr(0, rename.find('>'));
    const size_t at = module.find(old);
    if (at != std::string::npos && (at == 0 || !at_start))
      module.replace(at, old.size(), rename.substr(old.size() + 1));
  }
  return module;
}

std::string with_named_projections(std::string name) {
  return in_experts(std::move(name), ".w1.>.gate_proj. .w3.>.up_proj. .w2.>.down_proj.");
}

std::string with_numbered_projections(std::string name) {
  return in_experts(std::move(name), ".gate_proj.>.w1. .up_proj.>.w3. .down_proj.>.w2.");
}

}  // namespace bitpress
