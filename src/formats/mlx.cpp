// MLX as a format. Its manifest is config.json's "quantization", whose modules have mlx-lm's names:
// source/mlx_source.cpp takes a folder's tensors from those, and plan/plan_mlx.cpp gives them.

#include "formats/mlx.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/strings.h"
#include "codecs/mlx_mxfp4.h"
#include "families/mlx_architecture.h"
#include "formats/manifest.h"

namespace bitpress {
namespace {

// The modes other than "affine", each of which has one scheme. Only the first is written.
constexpr std::pair<std::string_view, std::string_view> kMlxFloatModes[] = {
    {"mxfp4", "MXFP4A16"}, {"mxfp8", "MXFP8A16"}, {"nvfp4", "NVFP4A16"}};

bool is_mlx_width(int64_t bits) { return bits >= 2 && bits <= 8 && bits != 7; }
bool is_mlx_group(int64_t size) { return size == 32 || size == 64 || size == 128; }

Scheme mlx_scheme(const Json& entry) {
  const std::string mode = lower(trim(string_member(entry, "mode").value_or("affine")));
  for (const auto& [name, scheme] : kMlxFloatModes) {
    if (name == mode) return parse_scheme(scheme).scheme;
  }
  const int64_t bits = int_member(entry, "bits").value_or(4);
  const int64_t size = int_member(entry, "group_size").value_or(64);
  if (mode != "affine" || !is_mlx_width(bits) || !is_mlx_group(size)) {
    fail(
        "bitpress cannot read MLX's mode {} at {} bits in groups of {}; start from the model's "
        "float checkpoint",
        show_json(mode), bits, size);
  }
  return {.codec = &kAffineCodec,
          .bits = static_cast<int>(bits),
          .group_size = static_cast<int>(size),
          .symmetric = false};
}

Json mlx_entry(const Scheme& scheme) {
  return {{"group_size", scheme.group_size},
          {"bits", scheme.bits},
          {"mode", scheme.codec == &kAffineCodec ? "affine" : "mxfp4"}};
}

// For transformers' names of the modules that lie at mlx-lm's path.
std::string mlx_path_pattern(const std::string& path) {
  const std::map<std::string_view, std::string_view> others{
      {"switch_mlp", R"(experts\.\d+)"}, {"experts", R"(experts\.\d+)"},
      {"gate_proj", "(gate_proj|w1)"},   {"up_proj", "(up_proj|w3)"},
      {"down_proj", "(down_proj|w2)"},   {"block_sparse_moe", "(block_sparse_moe|mlp)"}};
  std::vector<std::string> parts;
  for (const std::string_view part : split(path, '.')) {
    if (part == "switch_glu" || (parts.empty() && (part == "language_model" || part == "model")))
      continue;
    parts.push_back(others.contains(part) ? std::string(others.at(part))
                                          : fmt::format(R"(\Q{}\E)", part));
  }
  return fmt::format(R"((^|\.){}$)", fmt::join(parts, R"(\.)"));
}

class Mlx : public Format {
 public:
  Mlx()
      : Format({.name = "mlx",
                .writable = true,
                .scope = Scope::LinearsAndEnds,
                .scheme = {.group_size = 64},
                .fuses_layers = false,
                .has_runtimes = false,
                .stacks_experts = true,
                .mixes_groups = true,
                .manifest_names_floats = false}) {}

  bool claims(const Json& manifest) const override {
    return member(manifest, "mode").is_string() && manifest.contains("bits") &&
           manifest.contains("group_size") && !manifest.contains("quant_method");
  }

  KeyGuide keys() const override { return KeyGuide::table({"group_size bits mode global_scale"}); }

  Recipe read_recipe(const Json& manifest) const override {
    Recipe recipe{.format = this, .scheme = mlx_scheme(manifest), .names_group_size = false};
    for (const auto& item : manifest.items()) {
      if (!item.value().is_object() && item.value() != false) continue;
      Rule& rule = recipe.rules.emplace_back(Rule{mlx_path_pattern(item.key())});
      rule.match = Rule::Match::Search;
      if (item.value().is_object()) rule.scheme = mlx_scheme(item.value());
    }
    return recipe;
  }

  std::vector<Layer> find_layers(const Json& manifest, const Stored& stored) const override {
    std::unordered_map<std::string_view, const Json*> overrides;
    for (const auto& [key, value] : manifest.get_ref<const Json::object_t&>()) {
      if (value.is_object()) overrides.emplace(key, &value);
    }
    std::vector<Layer> layers;
    for (const StoredTensor& codes : stored.checkpoint.tensors()) {
      if (codes.dtype != DType::U32 || !codes.name.ends_with(".weight")) continue;
      const std::string module = module_of(codes.name);
      const auto own = overrides.find(module);
      Scheme scheme = mlx_scheme(own == overrides.end() ? manifest : *own->second);
      const StoredTensor& scales = scheme.codec == &kAffineCodec
                                       ? stored.require_scales(module + ".scales", codes)
                                       : stored.checkpoint.require(module + ".scales", codes.name);
      if (codes.shape.size() < 2 || codes.shape.size() > 3 || scales.shape.empty() ||
          scales.bytes() == 0)
        fail_misfit(codes, scheme);
      Shape shape = codes.shape;
      shape.back() = scales.shape.back() * scheme.group_size;
      if (scheme.codec == &kAffineCodec) {
        scheme.scale_dtype = is_float(scales.dtype) ? scales.dtype : stored.dtype;
        // As in mlx-lm, the shapes tell the width of a module that the manifest does not name.
        const auto bits = static_cast<int64_t>(codes.shape.back() * 32 / shape.back());
        if (own == overrides.end() && is_mlx_width(bits)) scheme.bits = static_cast<int>(bits);
      }
      Layer& layer = layers.emplace_back(plain_layer({codes.name, stored.dtype, shape}));
      layer.scheme = scheme;
      layer.layout = mlx_layout();
    }
    return layers;
  }

  Scheme own_scheme(const Scheme& scheme) const override {
    Scheme own = scheme;
    if (scheme.codec == &kMxfp4Codec) {
      own.codec = &kMlxMxfp4Codec;
      own.activations = Activations::Float;
    } else if (has_free_scales(scheme)) {
      own.codec = &kAffineCodec;
      own.symmetric = false;
    }
    return own;
  }

  std::string scheme_fault(const Scheme& asked) const override {
    const Scheme scheme = own_scheme(asked);
    if (scheme.codec == &kMlxMxfp4Codec) {
      return scheme.bits == 4 && scheme.group_size == 32 && scheme.symmetric
                 ? ""
                 : "takes MXFP4 only as it is; leave out --bits, --group-size and --asym";
    }
    if (scheme.codec != &kAffineCodec) return "is written with integer weights or MXFP4";
    if (!is_mlx_width(scheme.bits)) return "holds 2 to 6 bits, or 8";
    return is_mlx_group(scheme.group_size) ? "" : "holds groups of 32, 64 or 128";
  }

  bool is_implied_by(const Scheme& scheme) const override { return scheme.codec == &kAffineCodec; }

  // A bias is a zero point times the scale, which only F32 holds exactly if that is off centre.
  DType scale_dtype(const Layer& layer, std::optional<DType> existing) const override {
    if (own_scheme(*layer.scheme).codec == &kMlxMxfp4Codec) return DType::F8E8M0;
    if (!existing) return layer.dtype;
    return layer.scheme->codec == &kIntegerCodec && !layer.scheme->symmetric ? DType::F32
                                                                             : *existing;
  }

  const Layout* layout(const Scheme& /*scheme*/, bool /*any_asymmetric*/) const override {
    return mlx_layout();
  }

  // The entries have mlx-lm's paths, each once.
  std::map<std::string, Json> describe(const Contents& contents) const override {
    Json manifest = mlx_entry(contents.scheme);
    for (const Contents::Entry& entry : contents.entries) {
      if (!same_rounding(*entry.layer->scheme, contents.scheme))
        append(manifest, entry.module, mlx_entry(*entry.layer->scheme));
    }
    return {{"", manifest}};
  }
};

}  // namespace

const Format& mlx_format() {
  static const Mlx format;
  return format;
}

bool is_mlx_config(const Json& config) { return mlx_format().claims(manifest_in(config)); }

Loadability where_mlx_loads(const Json& config, const Family& family) {
  const auto unchecked = [](const std::string& why) {
    return Loadability{
        {{"mlx-lm", false, fmt::format("{}, as {}", kNotChecked, why), {}, kNotChecked}}};
  };
  if (const std::string refusal = mlx_refusal(family); !refusal.empty()) return unchecked(refusal);
  const DecoderOptions decoder = read_decoder_options(family, config, "config.json");
  if (!decoder.faults.first.empty()) return unchecked("its " + decoder.faults.first);
  const std::vector<std::string> ignored =
      ignored_by_mlx(*mlx_architecture_for(family.model_type), decoder);
  Loadability result{{{"mlx-lm", true, "", {}, kTested}}};
  if (ignored.empty()) return result;
  result.runtimes[0].note = "but it ignores " + list_some(ignored, ignored.size());
  result.warning = fmt::format(
      "mlx-lm ignores the config's {}, so it does not run this model quite as transformers does",
      list_some(ignored, ignored.size()));
  return result;
}

}  // namespace bitpress
