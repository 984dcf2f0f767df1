#include "families/family.h"

#include <algorithm>

#include "base/strings.h"

namespace bitpress {
namespace {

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
  const Json& stated = member(checkpoint.config(), "model_type");
  const std::string type = stated.is_string() ? stated.get<std::string>() : "";
  const std::string_view stem =
      std::string_view(type).substr(0, type.ends_with("_text") ? type.size() - 5 : type.size());
  Family family{.conv1d = type.empty() && looks_like_gpt2(checkpoint)};
  for (const Family& known : all_families()) {
    if (std::ranges::count(split(known.types, ' '), stem) > 0) family = known;
  }

  family.model_type = type;
  for (const char* key : {"n_layer", "num_hidden_layers"}) {
    const Json& layers = member(text_config(checkpoint.config()), key);
    if (layers.is_number_unsigned()) family.layers = layers.get<size_t>();
  }
  if (std::ranges::none_of(checkpoint.tensors(), [&](const StoredTensor& tensor) {
        return contains(tensor.name, family.base_prefix);
      })) {
    family.module_prefix = family.base_prefix;
  }
  return family;
}

}  // namespace bitpress
