// Group-wise integers for any matrix. The manifest is a published one; the payload is ours.

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "formats/format.h"
#include "formats/layout.h"

namespace bitpress {
namespace {

constexpr std::string_view kGroupwiseId = "cs6013-groupwise-int-v1";

Scheme read_scheme(const std::string& key, const Json& entry) {
  try {
    check_spelling(entry, {"bits", "group_size", "shape", "orig_dtype", "padded_cols"});
    return with_sizes({.bits = 4, .group_size = 128}, entry);
  } catch (const Error& error) {
    fail("in tensors, \"{}\": {}", key, error.what());
  }
}

const Json::object_t& entries_of(const Json& manifest) {
  const Json& tensors = member(manifest, "tensors");
  if (!tensors.is_object()) fail("\"tensors\" must be an object with an entry for each tensor");
  return tensors.get_ref<const Json::object_t&>();
}

class GroupwiseInt : public Format {
 public:
  GroupwiseInt()
      : Format({.name = "groupwise-int",
                .writable = true,
                .scope = Scope::AllMatrices,
                .stores_modules = false,
                .whole_groups = false,
                .fuses_layers = false,
                .has_runtimes = false}) {}

  bool claims(const Json& manifest) const override {
    return member(manifest, "format") == kGroupwiseId;
  }

  KeyGuide keys() const override {
    return {"format",
            {{"tensors", KeyGuide::table({"bits group_size shape orig_dtype padded_cols"})}}};
  }

  Recipe read_recipe(const Json& manifest) const override {
    check_spelling(manifest, {"format", "tensors"});
    Recipe recipe{.format = this, .covers_the_rest = false};
    for (const auto& [key, entry] : entries_of(manifest)) {
      recipe.scheme = read_scheme(key, entry);
      recipe.rules.push_back({module_of(key), Rule::Match::Name, recipe.scheme});
    }
    return recipe;
  }

  std::vector<Layer> find_layers(const Json& manifest, const Stored& stored) const override {
    std::vector<Layer> layers;
    for (const auto& [key, entry] : entries_of(manifest)) {
      const StoredTensor* packed = stored.checkpoint.find(key + "_packed");
      if (packed == nullptr) {
        fail(
            "lists {0}, but there is no {0}_packed; only the payload that bitpress writes is known",
            key);
      }
      Scheme scheme = read_scheme(key, entry);
      scheme.symmetric = stored.checkpoint.find(key + "_zero_point") == nullptr;
      scheme.scale_dtype = stored.require_scales(key + "_scale", *packed).dtype;
      const Json& shape = member(entry, "shape");
      const auto dtype = parse_float_name(string_member(entry, "orig_dtype").value_or(""));
      const auto is_size = [](const Json& n) { return n.is_number_unsigned() && n > 0 && n < 1e9; };
      if (!dtype || !shape.is_array() || shape.size() < 2 || shape.size() > 3 ||
          !std::all_of(shape.begin(), shape.end(), is_size)) {
        fail("gives {} no valid shape and orig_dtype", key);
      }
      Layer& layer = layers.emplace_back(plain_layer({key, *dtype, shape.get<Shape>()}));
      layer.scheme = scheme;
      layer.layout = layout(scheme, false);
    }
    return layers;
  }

  std::string scheme_fault(const Scheme& scheme) const override {
    const bool held = is_weight_only_integer(scheme);
    return held ? "" : "holds only integer weights with float activations";
  }

  DType scale_dtype(const Layer& /*layer*/, std::optional<DType> existing) const override {
    return existing.value_or(DType::F16);
  }

  const Layout* layout(const Scheme& /*scheme*/, bool /*any_asymmetric*/) const override {
    return packed_rows_layout({.padded = true});
  }

  std::map<std::string, Json> describe(const Contents& contents) const override {
    std::vector<Contents::Entry> entries = contents.entries;
    std::sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) {
      return std::tie(a.source_shard, a.layer->name) < std::tie(b.source_shard, b.layer->name);
    });
    Json tensors = Json::object();
    for (const Contents::Entry& entry : entries) {
      const Layer& layer = *entry.layer;
      if (!layer.scheme) continue;
      const size_t group_size = layer.scheme->group_cols(layer.cols);
      append(tensors, layer.name,
             {{"bits", layer.scheme->bits},
              {"group_size", group_size},
              {"shape", layer.shape},
              {"orig_dtype", torch_name(layer.dtype)},
              {"padded_cols", round_up(layer.cols, group_size)}});
    }
    return {
        {"quant_manifest.json", Json{{"format", kGroupwiseId}, {"tensors", std::move(tensors)}}}};
  }
};

}  // namespace

const Format& groupwise_int_format() {
  static const GroupwiseInt format;
  return format;
}

}  // namespace bitpress
