#include "source/source.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "formats/mlx.h"

namespace bitpress {
namespace {

// torch.compile, FSDP and activation checkpointing wrap modules at any depth.
constexpr std::string_view kInnerWrappers[] = {"_orig_mod.", "_fsdp_wrapped_module.",
                                               "_checkpoint_wrapped_module.", "_forward_module."};
// DistributedDataParallel and peft wrap the whole model.
constexpr std::string_view kOuterWrappers[] = {"module.", "base_model.model."};

constexpr std::string_view kDecoderPrefix = "model.";

std::string without_inner_wrappers(std::string name) {
  if (!name.starts_with('_') && !contains(name, "._")) return name;
  for (const std::string_view wrapper : kInnerWrappers) {
    for (size_t at = 0; (at = name.find(wrapper)) != std::string::npos;)
      name.erase(at, wrapper.size());
  }
  return name;
}

bool is_in_decoder(std::string_view name) {
  return name.starts_with("embed_tokens.") || name.starts_with("layers.") ||
         name.starts_with("norm.");
}

// What every name starts with and no runtime expects. A script that holds a language model under
// an attribute of its own, such as `policy`, shows by what comes before the decoder's prefix.
std::string outer_wrapper(const std::vector<std::string>& names, const Json& config) {
  const auto all_start_with = [&](const std::string& prefix) {
    return std::ranges::all_of(names, [&](const auto& name) { return name.starts_with(prefix); });
  };
  std::string outer;
  for (size_t known = SIZE_MAX; std::exchange(known, outer.size()) != outer.size();) {
    for (const std::string_view wrapper : kOuterWrappers) {
      if (all_start_with(outer + std::string(wrapper))) outer += wrapper;
    }
  }
  if (config.contains("text_config") || config.contains("auto_map")) return outer;
  for (const std::string& name : names) {
    for (const std::string_view end : {".model.embed_tokens.weight", ".transformer.wte.weight"}) {
      if (!name.ends_with(end)) continue;
      std::string holder = name.substr(0, name.size() - end.size() + 1);
      if (all_start_with(holder)) return holder;
    }
  }
  return outer;
}

}  // namespace

bool has_architecture(const Json& config, std::string_view ending) {
  const Json& classes = member(config, "architectures");
  return std::any_of(classes.begin(), classes.end(), [&](const Json& name) {
    return name.is_string() && name.get_ref<const std::string&>().ends_with(ending);
  });
}

SavedNames::SavedNames(const Checkpoint& checkpoint) {
  const Json& config = checkpoint.config();
  if (config.is_null()) return;  // no runtime loads it, so the names are its owner's business
  if (is_mlx_config(config)) return;
  std::vector<std::string> names;
  for (const StoredTensor& tensor : checkpoint.tensors())
    names.push_back(without_inner_wrappers(tensor.name));
  outer_ = outer_wrapper(names, config);
  const auto has = [&](const char* start) {
    return std::ranges::any_of(
        names, [prefix = outer_ + start](const auto& name) { return name.starts_with(prefix); });
  };
  const Json& type = member(config, "model_type");
  const bool is_published_bare =
      type.is_string() && loading_of(type.get<std::string>()).renames.starts_with("^layers.");
  if (!type.is_null() && !is_published_bare && has("embed_tokens.") && has("layers.0.") &&
      !has("model."))
    (has_architecture(config, "Model") ? optional_prefix_ : missing_) = kDecoderPrefix;

  for (const StoredTensor& tensor : checkpoint.tensors()) {
    const std::string name = runtime_name(tensor.name);
    if (name == tensor.name) continue;
    warning_ =
        fmt::format("tensors take the names that runtimes look for: {} is {}", tensor.name, name);
    break;
  }
}

std::string SavedNames::runtime_name(const std::string& saved) const {
  std::string name = without_inner_wrappers(saved);
  if (name.starts_with(outer_)) name.erase(0, outer_.size());
  return is_in_decoder(name) ? missing_ + name : name;
}

}  // namespace bitpress
