#include "formats/gpt_oss.h"

#include "base/error.h"
#include "base/strings.h"
#include "formats/fp4_layouts.h"

namespace bitpress {
namespace {

constexpr std::string_view kBlocksEnding = "_blocks";

// The model's tensor KEY is [E, K, N]. Each of its E experts is stored transposed, with the bytes
// of compressed-tensors:
//
//   KEY_blocks  U8 [E, N, K/32, 16]
//   KEY_scales  U8 [E, N, K/32]
class GptOssLayout : public Layout {
 public:
  std::vector<Field> fields(const Layer& layer) const override {
    const size_t experts = layer.shape[0];
    const size_t outputs = layer.shape[2];
    const size_t groups = layer.cols / 32;
    Field blocks = row_major_field(
        {layer.name + std::string(kBlocksEnding), DType::U8, {experts, outputs, groups, 16}});
    blocks.step_bytes *= groups;
    return {std::move(blocks),
            row_major_field({layer.name + "_scales", DType::U8, {experts, outputs, groups}})};
  }

  void pack(const Layer& layer, const Tile& tile, size_t row, Strip& strip) const override {
    mxfp4_layout()->pack(layer, tile, row, strip);
  }

  void unpack(const Layer& layer, const Strip& strip, size_t row, Tile& tile) const override {
    mxfp4_layout()->unpack(layer, strip, row, tile);
  }
};

class GptOss : public Format {
 public:
  GptOss() : Format({.name = "mxfp4", .stores_modules = false}) {}

  bool claims(const Json& manifest) const override {
    return member(manifest, "quant_method") == "mxfp4";
  }

  KeyGuide keys() const override { return {"quant_method modules_to_not_convert dequantize"}; }

  // Loaders pack the experts and nothing else, whatever modules_to_not_convert leaves out.
  Recipe read_recipe(const Json& /*manifest*/) const override {
    const Scheme scheme = parse_scheme("MXFP4A16").scheme;
    return {.format = this,
            .rules = {{R"(\.experts\.)", Rule::Match::Search, scheme}},
            .scheme = scheme,
            .covers_the_rest = false};
  }

  std::vector<Layer> find_layers(const Json& manifest, const Stored& stored) const override {
    static const GptOssLayout layout;
    const Scheme scheme = read_recipe(manifest).scheme;
    std::vector<Layer> layers;
    for (const StoredTensor& tensor : stored.checkpoint.tensors()) {
      if (experts_of(tensor.name).empty()) continue;
      const std::string name = tensor.name.substr(0, tensor.name.rfind('_'));
      if (tensor.name.ends_with("_scales"))
        stored.checkpoint.require(name + std::string(kBlocksEnding), tensor.name);
      if (!tensor.name.ends_with(kBlocksEnding)) continue;
      const Shape& shape = tensor.shape;
      if (shape.size() != 4 || shape[3] != 16) fail_misfit(tensor, scheme);
      if (name.ends_with(".gate_up_proj")) stored.checkpoint.require(name + "_bias", tensor.name);
      layers.push_back({{name, stored.dtype, {shape[0], 32 * shape[2], shape[1]}},
                        shape[0] * shape[1],
                        32 * shape[2],
                        true,
                        ValueChange::None,
                        scheme,
                        &layout});
    }
    return layers;
  }

  Support in_transformers(const Layer& /*layer*/) const override {
    return {Support::Level::Yes, "it decodes the experts unless it has kernels for them"};
  }
  Support in_vllm(const Layer& /*layer*/) const override { return {}; }
};

}  // namespace

const Format& gpt_oss_format() {
  static const GptOss format;
  return format;
}

}  // namespace bitpress
