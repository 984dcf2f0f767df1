// FP8 E4M3 with a scale for each row, and a manifest that lists the keys.

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "formats/format.h"
#include "formats/layout.h"

namespace bitpress {
namespace {

constexpr std::string_view kFp8PerRowId = "fp8-e4m3-perrow-v1";
constexpr Scheme kScheme{.codec = &kFp8Codec, .bits = 8, .group_size = kPerRow};

class Fp8PerRow : public Format {
 public:
  Fp8PerRow()
      : Format({.name = "fp8-perrow",
                .writable = true,
                .scheme = kScheme,
                .stores_modules = false,
                .whole_groups = false,
                .fuses_layers = false,
                .has_runtimes = false}) {}

  bool claims(const Json& manifest) const override {
    return member(manifest, "format") == kFp8PerRowId;
  }

  KeyGuide keys() const override {
    return {"format scale_suffix source_repo component adaln_quantized quantized_keys"};
  }

  Recipe read_recipe(const Json& manifest) const override {
    check_spelling(manifest, split(keys().keys, ' '));
    Recipe recipe{.format = this,
                  .scheme = kScheme,
                  .covers_the_rest = member(manifest, "quantized_keys").is_null(),
                  .component = string_member(manifest, "component").value_or(""),
                  .quantize_adaln = bool_member(manifest, "adaln_quantized").value_or(false)};
    for (const std::string& key : strings_member(manifest, "quantized_keys")) {
      recipe.rules.push_back({module_of(key), Rule::Match::Name, kScheme});
    }
    return recipe;
  }

  std::vector<Layer> find_layers(const Json& manifest, const Stored& stored) const override {
    const std::string suffix = string_member(manifest, "scale_suffix").value_or("_scale");
    std::vector<Layer> layers;
    for (const std::string& key : strings_member(manifest, "quantized_keys")) {
      layers.push_back(
          stored.byte_layer(stored.checkpoint.require(key, "the model"), kScheme, suffix));
    }
    return layers;
  }

  std::string scheme_fault(const Scheme& scheme) const override {
    return same_rounding(scheme, kScheme) ? "" : "holds only FP8 weights with a scale for each row";
  }

  DType scale_dtype(const Layer& /*layer*/, std::optional<DType> /*existing*/) const override {
    return DType::F32;
  }

  const Layout* layout(const Scheme& /*scheme*/, bool /*any_asymmetric*/) const override {
    return byte_rows_layout("_scale");
  }

  std::map<std::string, Json> describe(const Contents& contents) const override {
    std::vector<std::string> keys;
    for (const Contents::Entry& entry : contents.entries) {
      if (entry.layer->scheme) keys.push_back(entry.layer->name);
    }
    std::sort(keys.begin(), keys.end());
    const Json manifest{
        {"format", kFp8PerRowId},
        {"scale_suffix", "_scale"},
        {"source_repo", contents.source_name},
        {"component", contents.component.empty() ? Json() : Json(contents.component)},
        {"adaln_quantized", contents.adaln_quantized},
        {"quantized_keys", keys}};
    return {{"quant_manifest.json", manifest}};
  }
};

}  // namespace

const Format& fp8_perrow_format() {
  static const Fp8PerRow format;
  return format;
}

}  // namespace bitpress
