// DeepSeek's FP8: a scale for each block, under weight_scale_inv, which despite its name is a
// factor. Without a block size, a scale for each row or tensor. Only read.

#include "base/error.h"
#include "formats/format.h"

namespace bitpress {
namespace {

class Fp8Block : public Format {
 public:
  Fp8Block() : Format({.name = "fp8"}) {}

  bool claims(const Json& manifest) const override {
    const Json& method = member(manifest, "quant_method");
    return method == "fp8" || method == "fbgemm_fp8";
  }

  KeyGuide keys() const override {
    return {
        "quant_method fmt weight_block_size activation_scheme ignored_layers "
        "modules_to_not_convert"};
  }

  Recipe read_recipe(const Json& manifest) const override {
    Scheme scheme = parse_scheme("FP8_DYNAMIC").scheme;
    const Json& block = member(manifest, "weight_block_size");
    if (!block.is_null()) {
      scheme = with_block(scheme, block);
      scheme.activations = Activations::PerGroup;
    }
    if (member(manifest, "activation_scheme") == "static") scheme.activations = Activations::Static;
    Recipe recipe{.format = this, .scheme = scheme};
    for (const char* key : {"ignored_layers", "modules_to_not_convert"}) {
      for (std::string& name : strings_member(manifest, key))
        recipe.rules.push_back({std::move(name)});
    }
    return recipe;
  }

  std::vector<Layer> find_layers(const Json& manifest, const Stored& stored) const override {
    const Scheme scheme = read_recipe(manifest).scheme;
    std::vector<Layer> layers;
    for (const StoredTensor& tensor : stored.checkpoint.tensors()) {
      if (tensor.dtype != DType::F8E4M3) continue;
      const bool plain_name = stored.checkpoint.find(tensor.name + "_scale") != nullptr;
      layers.push_back(stored.byte_layer(tensor, scheme, plain_name ? "_scale" : "_scale_inv"));
    }
    return layers;
  }

  Support in_transformers(const Layer& layer) const override {
    const Scheme& scheme = *layer.scheme;
    const size_t block = scheme.block_rows;
    if (scheme.group_size != kPerRow &&
        ((layer.rows > block && layer.rows % block != 0) || layer.cols % scheme.group_size != 0)) {
      return {Support::Level::No, fmt::format("it misreads the partial blocks of {}", layer.name)};
    }
    return {Support::Level::Yes, "needs the accelerate package"};
  }
  Support in_vllm(const Layer& /*layer*/) const override { return {}; }
};

}  // namespace

const Format& fp8_block_format() {
  static const Fp8Block format;
  return format;
}

}  // namespace bitpress
