#include "families/family.h"

#include <algorithm>

#include "base/strings.h"

namespace bitpress {
namespace {

std::string type_in(const Json& config) {
  const Json& type = member(config, "model_type");
  return type.is_string() ? type.get<std::string>() : "";
}

bool looks_like_gpt2(const Checkpoint& checkpoint) {
  const auto& tensors = checkpoint.tensors();
  return std::any_of(tensors.begin(), tensors.end(), [](const StoredTensor& tensor) {
    return tensor.name.ends_with(".c_attn.weight") && tensor.shape.size() == 2 &&
           tensor.shape[1] == 3 * tensor.shape[0];
  });
}

}  // namespace

Family family_named(std::string_view type) {
  if (type.ends_with("_text")) type.remove_suffix(5);
  for (const Family& known : all_families()) {
    if (std::ranges::count(split(known.types, ' '), type) > 0) return known;
  }
  return {};
}

const Json& text_config(const Json& config) {
  const Json& text = member(config, "text_config");
  return text.is_object() ? text : config;
}

Family family_of(const Checkpoint& checkpoint) {
  const std::string type = type_in(checkpoint.config());
  Family family = family_named(type);
  family.conv1d |= type.empty() && looks_like_gpt2(checkpoint);
  std::string text_type = type;
  if (family.wraps_text) {
    text_type = type_in(member(checkpoint.config(), "text_config"));
    if (text_type.empty()) text_type = "llama";
    const std::vector<std::string_view> outer = family.options;
    family = family_named(text_type);
    if (!family.options.empty())
      family.options.insert(family.options.end(), outer.begin(), outer.end());
    family.wraps_text = true;
  }

  family.model_type = type;
  family.text_type = text_type;
  family.loading = loading_of(type, type_in(member(checkpoint.config(), "text_config")));
  // generate() calls the encoder by itself, ahead of the hook that would decode the layers.
  family.loading.decodes_on_load |= member(checkpoint.config(), "is_encoder_decoder") == true;
  for (const char* key : {"n_layer", "num_hidden_layers"}) {
    const Json& layers = member(text_config(checkpoint.config()), key);
    if (layers.is_number_unsigned()) family.layers = layers.get<size_t>();
  }
  if (!checkpoint.is_gguf() &&
      std::ranges::none_of(checkpoint.tensors(), [&](const StoredTensor& tensor) {
        return contains(tensor.name, family.base_prefix);
      })) {
    family.module_prefix = family.base_prefix;
  }
  return family;
}

}  // namespace bitpress
