#include "families/family.h"

#include <algorithm>

#include "base/strings.h"

namespace bitpress {
namespace {

struct Row {
  std::string_view model_type;  // a trailing '*' takes any ending
  bool conv1d = false;
  bool offset_norms = false;
  std::optional<Family::Experts> experts;
  std::string_view base_prefix;  // which checkpoints saved from the bare model leave out
  std::string_view probed_leaf;
};

constexpr Row kFamilies[] = {
    {.model_type = "gpt2", .conv1d = true, .base_prefix = "transformer."},
    {.model_type = "openai-gpt", .conv1d = true, .base_prefix = "transformer."},
    {.model_type = "imagegpt", .conv1d = true, .base_prefix = "transformer."},
    {.model_type = "bloom", .base_prefix = "transformer."},
    {.model_type = "opt", .base_prefix = "model."},
    {.model_type = "t5", .probed_leaf = "wo"},
    {.model_type = "mt5", .probed_leaf = "wo"},
    {.model_type = "umt5", .probed_leaf = "wo"},
    {.model_type = "longt5", .probed_leaf = "wo"},
    {.model_type = "gemma", .offset_norms = true},
    {.model_type = "gemma2", .offset_norms = true},
    {.model_type = "gemma3", .offset_norms = true},
    {.model_type = "gemma3_text", .offset_norms = true},
    {.model_type = "paligemma", .offset_norms = true},
    {.model_type = "nemotron", .offset_norms = true},
    {.model_type = "qwen3_next", .offset_norms = true, .experts = Family::Experts::OutputsFirst},
    {.model_type = "qwen3_5*", .offset_norms = true, .experts = Family::Experts::OutputsFirst},
    {.model_type = "qwen3_moe", .experts = Family::Experts::OutputsFirst},
    {.model_type = "llama4*", .experts = Family::Experts::InputsFirst},
    {.model_type = "gpt_oss", .experts = Family::Experts::Interleaved},
};

bool names(const Row& row, std::string_view model_type) {
  if (!row.model_type.ends_with('*')) return model_type == row.model_type;
  return model_type.starts_with(row.model_type.substr(0, row.model_type.size() - 1));
}

bool looks_like_gpt2(const Checkpoint& checkpoint) {
  const auto& tensors = checkpoint.tensors();
  return std::any_of(tensors.begin(), tensors.end(), [](const StoredTensor& tensor) {
    return tensor.name.ends_with(".c_attn.weight") && tensor.shape.size() == 2 &&
           tensor.shape[1] == 3 * tensor.shape[0];
  });
}

}  // namespace

const Json& text_config(const Json& config) {
  const Json& text = member(config, "text_config");
  return text.is_object() ? text : config;
}

Family family_of(const Checkpoint& checkpoint) {
  Family family;
  const Json& type = member(checkpoint.config(), "model_type");
  family.model_type = type.is_string() ? type.get<std::string>() : "";
  for (const char* key : {"n_layer", "num_hidden_layers"}) {
    const Json& layers = member(text_config(checkpoint.config()), key);
    if (layers.is_number_unsigned()) family.layers = layers.get<size_t>();
  }
  const auto is_one_of = [&](std::string_view types) {
    return std::ranges::any_of(
        split(types, ' '), [&](std::string_view type) { return names({type}, family.model_type); });
  };
  if (is_one_of("llama4*")) family.separate_experts = Family::SeparateExperts::LoadIfQuantized;
  if (is_one_of("qwen3_vl_moe")) family.separate_experts = Family::SeparateExperts::LoadIfReplaced;
  family.gated_queries = is_one_of("qwen3_5*");
  family.head_norms = is_one_of("qwen3 qwen3_moe qwen3_vl* qwen3_5* gemma3 gemma3_text");
  family.tied_by_default = is_one_of("gpt2 smollm3 gemma gemma2 gemma3 gemma3_text");
  family.is_known = family.head_norms || family.tied_by_default || is_one_of("llama mistral qwen2");
  family.conv1d = family.model_type.empty() && looks_like_gpt2(checkpoint);

  for (const Row& row : kFamilies) {
    if (!names(row, family.model_type)) continue;
    family.conv1d = row.conv1d;
    family.offset_norms = row.offset_norms;
    family.experts = row.experts;
    family.probed_leaf = row.probed_leaf;
    const auto& tensors = checkpoint.tensors();
    if (std::none_of(tensors.begin(), tensors.end(), [&](const StoredTensor& tensor) {
          return contains(tensor.name, row.base_prefix);
        })) {
      family.module_prefix = row.base_prefix;
    }
  }
  return family;
}

}  // namespace bitpress
