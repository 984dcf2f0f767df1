// vLLM's own format: packed integers, or a byte for each weight where activations are quantized
// too.

#include <array>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "codecs/pack.h"
#include "formats/compressed_tensors_config.h"
#include "formats/fp4_layouts.h"
#include "formats/layout.h"

namespace bitpress {
namespace {

Layer packed_layer(const Stored& stored, const Stored::Module& module) {
  const std::string name = module.name + ".weight";
  const StoredTensor& packed = *module.tensor;
  const StoredTensor& shape = stored.checkpoint.require(name + "_shape", packed.name);
  Scheme scheme = module.scheme;
  if (shape.dtype != DType::I64 || shape.bytes() != 16) fail_misfit(shape, scheme);
  std::array<uint64_t, 2> sides{};
  shape.file->read(shape.offset, sides.data(), sizeof sides);
  if (packed.shape.size() != 2 || sides[0] != packed.shape[0] || sides[1] > packed.shape[1] * 16) {
    fail_misfit(packed, scheme);
  }
  scheme.scale_dtype = stored.require_scales(name + "_scale", packed).dtype;
  Layer layer = plain_layer({name, stored.dtype, {sides[0], sides[1]}});
  layer.scheme = scheme;
  layer.layout = packed_rows_layout(
      {.with_shape = true,
       .with_group_index = stored.checkpoint.find(name + "_g_idx") != nullptr,
       .word_aligned = packed.shape[1] * 4 != packed_bytes(layer.cols, scheme.bits)});
  return layer;
}

const Layout* word_layout() { return packed_rows_layout({.with_shape = true}); }
const Layout* byte_layout() { return byte_rows_layout("_scale"); }

template <const Layout* (*kLayout)()>
Layer packed_fp4_layer(const Stored& stored, const Stored::Module& module) {
  return fp4_layer(stored, module, kLayout());
}

const Packing kPackings[] = {
    {&kIntegerCodec, "pack-quantized", "int", "", word_layout, packed_layer},
    {&kIntegerCodec, "int-quantized", "int", "W8A8", byte_layout, packed_layer},
    {&kFp8Codec, "float-quantized", "float", "FP8 FP8_DYNAMIC FP8_BLOCK FP8_STATIC", byte_layout},
    {&kMxfp4Codec, "mxfp4-pack-quantized", "float", "MXFP4A16 MXFP4", mxfp4_layout,
     packed_fp4_layer<mxfp4_layout>, DType::F8E8M0, "torch.uint8"},
    {&kMxfp8Codec, "mxfp8-quantized", "float", "MXFP8A16 MXFP8", byte_layout, nullptr,
     DType::F8E8M0, "torch.uint8"},
    {&kNvfp4Codec, "nvfp4-pack-quantized", "float", "NVFP4A16 NVFP4", nvfp4_layout,
     packed_fp4_layer<nvfp4_layout>, DType::F8E4M3, "torch.float8_e4m3fn"},
};

// vLLM gives the MX schemes their activations whatever the manifest says.
std::string note_on_gpus(const Scheme& scheme) {
  const bool rounds = scheme.activations != Activations::Float || scheme.codec != &kNvfp4Codec;
  return fmt::format("on GPUs from sm_{}{}", scheme.codec == &kMxfp4Codec ? 80 : 75,
                     rounds ? ", of which only Blackwell rounds the activations" : "");
}

class CompressedTensors : public Format {
 public:
  CompressedTensors()
      : Format({.name = "compressed-tensors",
                .aliases = "llm-compressor",
                .writable = true,
                .holds_cache_scales = true}) {}

  bool claims(const Json& manifest) const override {
    return member(manifest, "quant_method") == "compressed-tensors";
  }

  KeyGuide keys() const override {
    const KeyGuide numbers{
        "num_bits type symmetric strategy group_size block_structure dynamic actorder observer "
        "observer_kwargs scale_dtype zp_dtype"};
    const KeyGuide group{"targets format output_activations",
                         {{"weights", numbers}, {"input_activations", numbers}}};
    return {
        "quant_method format quantization_status ignore version global_compression_ratio "
        "sparsity_config transform_config dequantize",
        {{"config_groups", KeyGuide::table(group)}, {"kv_cache_scheme", numbers}}};
  }

  Recipe read_recipe(const Json& manifest) const override {
    Recipe recipe = read_compressed_tensors_config(manifest);
    recipe.format = this;
    return recipe;
  }

  std::vector<Layer> find_layers(const Json& manifest, const Stored& stored) const override {
    const Json& sparse = member(member(manifest, "sparsity_config"), "format");
    if ((!sparse.is_null() && sparse != "dense") || !member(manifest, "transform_config").empty()) {
      fail("sparse storage and transforms are not supported; start from the float checkpoint");
    }
    std::vector<Layer> layers;
    for (const auto& module :
         stored.packed_modules(read_recipe(manifest), {".weight_packed", ".weight"})) {
      const auto read_packed = packing_of(module.scheme)->read_packed;
      const bool is_packed = module.tensor->name.ends_with("_packed");
      if (is_packed ? read_packed == nullptr
                    : module.scheme.bits < 8 && module.scheme.codec != &kIntegerCodec)
        fail_misfit(*module.tensor, module.scheme);
      layers.push_back(is_packed ? read_packed(stored, module)
                                 : stored.byte_layer(*module.tensor, module.scheme, "_scale"));
    }
    return layers;
  }

  Support in_transformers(const Layer& layer) const override {
    const Scheme& scheme = *layer.scheme;
    if (layer.transposed) return {Support::Level::No, "it misreads GPT-2's layers in this format"};
    const bool fusable = is_weight_only_integer(scheme) ? scheme.symmetric
                                                        : is_fp8(scheme) && scheme.block_rows == 1;
    if (!experts_of(layer.name).empty() && !fusable) {
      return {Support::Level::No, fmt::format("it cannot fuse experts in {}", scheme_name(scheme))};
    }
    return {Support::Level::Yes, "needs the compressed-tensors package"};
  }

  Support in_vllm(const Layer& layer) const override {
    const Scheme& scheme = *layer.scheme;
    if (packing_of(scheme)->has_own_codec()) return {Support::Level::Yes, note_on_gpus(scheme)};
    if (!is_weight_only_integer(scheme)) return {};
    if (scheme.bits == 4 || (scheme.bits == 8 && scheme.symmetric)) return marlin_support(scheme);
    Support groups = marlin_support(scheme);
    if (groups.level != Support::Level::Yes) return groups;
    return {Support::Level::Yes, "this width runs on CUDA with the Humming kernels"};
  }

  std::string scheme_fault(const Scheme& scheme) const override {
    const Packing* packing = packing_of(scheme);
    if (packing == nullptr) return "cannot store these numbers";
    if (packing->schemes.empty())
      return scheme.block_rows == 1 ? "" : "holds no blocks of integers";
    for (const std::string_view name : split(packing->schemes, ' ')) {
      Scheme named = parse_scheme(name).scheme;
      if (named.block_rows == kAllRows && scheme.block_rows == 1) named.block_rows = 1;
      if (same_rounding(scheme, named)) return "";
    }
    if (packing->has_own_codec())
      return fmt::format("takes {} only as it is; leave out --bits, --group-size and --asym",
                         scheme_name(scheme));
    return "takes FP8 and 8-bit activations only as W8A8, FP8_DYNAMIC, FP8_STATIC or FP8_BLOCK "
           "define them";
  }

  bool is_implied_by(const Scheme& scheme) const override {
    const Packing* packing = packing_of(scheme);
    return packing != nullptr &&
           (scheme.activations != Activations::Float || packing->has_own_codec());
  }

  std::string transformers_fault(Layers all) const override {
    std::set<std::string> expert_schemes;
    bool packed = false;
    bool float_experts = false;
    for (const Layer* layer : all) {
      float_experts |= !layer->scheme && is_expert(*layer) && layer->name.ends_with(".weight") &&
                       layer->shape.size() == 2 && contains(layer->name, ".experts.0.");
      if (!layer->scheme) continue;
      packed |= is_weight_only_integer(*layer->scheme);
      if (is_expert(*layer)) expert_schemes.insert(scheme_name(*layer->scheme));
    }
    if (expert_schemes.size() > 1) return "it needs one scheme for all of a model's experts";
    return packed && float_experts ? "it fails on experts in float beside packed layers" : "";
  }

  std::string shape_fault(const Layer& layer) const override {
    return layer.transposed && !is_weight_only_integer(*layer.scheme)
               ? "a transposed weight (Conv1D), which runtimes take only as integers with float "
                 "activations"
               : "";
  }

  DType scale_dtype(const Layer& layer, std::optional<DType> existing) const override {
    return packing_of(*layer.scheme)->scale_dtype.value_or(existing.value_or(layer.dtype));
  }

  const Layout* layout(const Scheme& scheme, bool /*any_asymmetric*/) const override {
    return packing_of(scheme)->layout();
  }

  std::map<std::string, Json> describe(const Contents& contents) const override {
    return {{"", compressed_tensors_config(contents)}};
  }
};

}  // namespace

std::span<const Packing> all_packings() { return kPackings; }

const Packing* packing_of(const Scheme& scheme) {
  for (const Packing& packing : kPackings) {
    if (packing.codec == scheme.codec &&
        (!packing.schemes.empty() || scheme.activations == Activations::Float))
      return &packing;
  }
  return nullptr;
}

const Format& compressed_tensors_format() {
  static const CompressedTensors format;
  return format;
}

}  // namespace bitpress
