// NVIDIA ModelOpt's checkpoints in NVFP4, FP8, MXFP8 or a mix of them. Only read. Its two manifests
// can disagree on which layers are quantized, so each layer is known by its tensors.

#include "base/error.h"
#include "base/regex.h"
#include "base/strings.h"
#include "formats/fp4_layouts.h"

namespace bitpress {
namespace {

constexpr std::pair<std::string_view, std::string_view> kAlgorithms[] = {
    {"nvfp4", "NVFP4"},    {"w4a16_nvfp4", "NVFP4A16"},
    {"fp8", "FP8_STATIC"}, {"fp8_per_channel_per_token", "FP8_DYNAMIC"},
    {"mxfp8", "MXFP8"},    {"mixed_precision", "NVFP4"}};

// hf_quant_config.json has them one level down.
const Json& modelopt_settings(const Json& manifest) {
  return member(manifest, "quantization").is_object() ? manifest["quantization"] : manifest;
}

Scheme scheme_of_algorithm(const Json& entry) {
  const std::string name = string_member(entry, "quant_algo").value_or("");
  if (name.empty()) fail("ModelOpt's manifest lacks a quant_algo; download it again");
  for (const auto& [algorithm, scheme] : kAlgorithms) {
    if (lower(name) == algorithm) return parse_scheme(scheme).scheme;
  }
  fail(
      "ModelOpt's quant_algo \"{}\" is not supported, only NVFP4, FP8 and MXFP8 are; start from "
      "the model's float checkpoint",
      name);
}

Rule wildcard_rule(const std::string& pattern, std::optional<Scheme> scheme) {
  std::vector<std::string> parts;
  for (const std::string_view part : split(pattern, '*')) parts.push_back(escape_regex(part));
  if (parts.size() == 1) return {pattern, Rule::Match::Name, scheme};
  return {fmt::format("{}$", fmt::join(parts, ".*")), Rule::Match::Start, scheme, !scheme};
}

class ModelOpt : public Format {
 public:
  ModelOpt() : Format({.name = "modelopt", .vllm_reads_side_file = true}) {}

  bool claims(const Json& manifest) const override {
    const Json& method = member(manifest, "quant_method");
    if (method.is_string()) return lower(method.get<std::string>()).starts_with("modelopt");
    return member(modelopt_settings(manifest), "quant_algo").is_string();
  }

  KeyGuide keys() const override {
    return {
        "quant_method producer quantization quant_algo group_size exclude_modules ignore "
        "quantized_layers config_groups kv_cache_quant_algo kv_cache_scheme"};
  }

  Recipe read_recipe(const Json& manifest) const override {
    const Json& settings = modelopt_settings(manifest);
    const Json& layers = member(settings, "quantized_layers");
    Recipe recipe{
        .format = this, .scheme = scheme_of_algorithm(settings), .covers_the_rest = layers.empty()};
    for (const char* key : {"exclude_modules", "ignore"}) {
      for (const std::string& pattern : strings_member(settings, key))
        recipe.rules.push_back(wildcard_rule(pattern, std::nullopt));
    }
    for (const auto& layer : layers.items())
      recipe.rules.push_back(wildcard_rule(layer.key(), scheme_of_algorithm(layer.value())));
    return recipe;
  }

  std::vector<Layer> find_layers(const Json& manifest, const Stored& stored) const override {
    const Scheme usual = read_recipe(manifest).scheme;
    std::vector<Layer> layers;
    for (const StoredTensor& tensor : stored.checkpoint.tensors()) {
      if (tensor.name.ends_with("pre_quant_scale")) {
        fail_tensor(tensor.file->path(), tensor.name,
                    "scales a layer's inputs, as ModelOpt's AWQ does, which is not supported; "
                    "start from the model's float checkpoint");
      }
      if (!tensor.name.ends_with(".weight")) continue;
      const std::string module = module_of(tensor.name);
      const bool is_static = stored.checkpoint.find(module + ".input_scale") != nullptr;
      if (tensor.dtype == DType::U8) {
        const bool rounds_inputs = is_static && usual.activations != Activations::Float;
        const Scheme scheme = parse_scheme(rounds_inputs ? "NVFP4" : "NVFP4A16").scheme;
        layers.push_back(fp4_layer(stored, {&tensor, module, scheme}, modelopt_nvfp4_layout()));
      } else if (tensor.dtype == DType::F8E4M3) {
        const bool is_mx =
            stored.checkpoint.require(tensor.name + "_scale", tensor.name).dtype == DType::U8;
        Scheme scheme = parse_scheme(is_mx ? "MXFP8" : "FP8_DYNAMIC").scheme;
        if (is_static && !is_mx) scheme.activations = Activations::Static;
        layers.push_back(stored.byte_layer(tensor, scheme, "_scale"));
      }
    }
    if (layers.empty()) {
      fail(
          "it says that ModelOpt quantized the model, but no tensor is in NVFP4 or FP8; remove the "
          "manifest, or download the checkpoint again");
    }
    return layers;
  }

  Support in_transformers(const Layer& /*layer*/) const override {
    return {Support::Level::No,
            "it has no reader for this format; use `bitpress convert --format compressed-tensors`"};
  }
  Support in_vllm(const Layer& /*layer*/) const override { return {}; }
};

}  // namespace

const Format& modelopt_format() {
  static const ModelOpt format;
  return format;
}

}  // namespace bitpress
