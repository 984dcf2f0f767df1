#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "bitpress/summary.h"
#include "containers/checkpoint.h"
#include "families/roles.h"
#include "formats/layout.h"
#include "formats/recipe.h"

namespace bitpress {

// A checkpoint whose layers a format is asked to find.
struct Stored {
  const Checkpoint& checkpoint;
  DType dtype;                 // of the model's plain weights
  std::string module_prefix;   // what configs put before a tensor's module name
  std::vector<Layer> beneath;  // for an overlay, those that the checkpoint's own format found

  struct Module {
    const StoredTensor* tensor;
    std::string name;
    Scheme scheme;
  };
  // The modules with integer or FP8 tensors named module + suffix, and the recipe's scheme for
  // each.
  std::vector<Module> packed_modules(const Recipe& recipe,
                                     const std::vector<std::string_view>& suffixes) const;
  const StoredTensor& require_scales(const std::string& name, const StoredTensor& codes) const;
  // A layer with a byte for each weight, whose scheme follows from the shape of its scales.
  Layer byte_layer(const StoredTensor& codes, Scheme scheme, const std::string& scale_suffix) const;
};

[[noreturn]] void fail_misfit(const StoredTensor& tensor, const Scheme& scheme);

// What is being written, for the manifest.
struct Contents {
  struct Entry {
    const Layer* layer;  // compressed, or a matrix in float that a runtime might take for one
    std::string module;  // as configs name it
    size_t source_shard;
    bool usual;  // the format compresses its kind by default
    bool is_head;
  };

  std::vector<Entry> entries;
  std::vector<std::string> other_floats;  // modules that have no entry; "re:" starts a pattern
  std::string_view vllm_renames;
  bool decodes_on_load = false;
  Scheme scheme;  // the preferred one if any layer has it, else the commonest
  std::optional<Scheme> preferred;
  bool names_outer_floats = true;  // the layers in float outside the compressed blocks
  std::string method;              // only to be recorded
  Rounding rounding = Rounding::Unstated;
  Json carried;
  std::string source_name;
  std::string component;
  bool adaln_quantized = false;
  bool fp8_kv_cache = false;
};

using Layers = std::span<const Layer* const>;

// Whether a runtime takes a layer, as far as the format and the scheme decide.
struct Support {
  enum class Level { Yes, WithCare, No };

  Level level = Level::Yes;
  std::string note;
};

// For integer weights in vLLM, whose kernels take only some group sizes.
Support marlin_support(const Scheme& scheme);

// A kind of checkpoint. Formats have no state. One that is only read leaves out the second half.
class Format {
 public:
  struct Traits {
    std::string_view name;
    std::string_view aliases;  // other tools' names for it, with spaces between them
    bool writable = false;
    Scope scope = Scope::Linears;
    Scheme scheme;  // the default
    const Container* container = &safetensors_container();

    bool stores_modules = true;  // only linear layers, each [outputs, inputs], an expert at a time
    bool whole_groups = true;    // no row may end in a short group
    bool fuses_layers = true;    // layers that runtimes fuse must share a scheme
    bool has_runtimes = true;    // it is meant for transformers and vLLM, and their kernels

    bool stacks_experts = false;  // a projection of all of a block's experts is one tensor
    bool mixes_groups = false;    // only a layer that needs smaller groups gets them

    bool holds_cache_scales = false;
    bool replaces_experts = false;      // its loader puts separate experts in place of fused ones
    bool manifest_names_floats = true;  // else loaders tell a layer in float by its tensors
    bool vllm_reads_side_file = false;  // if config.json lacks the manifest
  };

  explicit Format(Traits traits) : traits_(traits) {}
  virtual ~Format() = default;
  const Traits& traits() const { return traits_; }
  std::string name() const { return std::string(traits_.name); }

  virtual bool claims(const Json& manifest) const = 0;
  virtual KeyGuide keys() const = 0;  // a recipe gets a warning for any other
  virtual Recipe read_recipe(const Json& manifest) const = 0;
  virtual std::vector<Layer> find_layers(const Json& manifest, const Stored& stored) const = 0;
  virtual Support in_transformers(const Layer& layer) const;
  virtual Support in_vllm(const Layer& layer) const { return Format::in_transformers(layer); }
  // What transformers cannot do with the layers together, though it takes each alone.
  virtual std::string transformers_fault(Layers /*all*/) const { return ""; }
  // Runtimes besides those two. For an overlay, `beneath` is the checkpoint's own format, if any.
  virtual std::vector<RuntimeSupport> own_runtimes(const Format* /*beneath*/,
                                                   Layers /*encoded*/) const {
    return {};
  }

  // Whether --scheme alone chooses this format.
  virtual bool is_implied_by(const Scheme& /*scheme*/) const { return false; }

  // What stands for the scheme in this format, if that has a codec of its own for such numbers.
  virtual Scheme own_scheme(const Scheme& scheme) const { return scheme; }

  // These two finish the sentences "the format ..." and "it has ...", or are empty if all is well.
  virtual std::string scheme_fault(const Scheme& /*scheme*/) const { return "is only read"; }
  virtual std::string shape_fault(const Layer& /*layer*/) const { return ""; }
  // The type of a new layer's scales. Recoded ones have `existing`, to be kept where possible.
  virtual DType scale_dtype(const Layer& /*layer*/, std::optional<DType> /*existing*/) const {
    return DType::F16;
  }
  virtual const Layout* layout(const Scheme& scheme, bool any_asymmetric) const;
  // The manifests by file name. One named "" goes into config.json as quantization_config.
  virtual std::map<std::string, Json> describe(const Contents& contents) const;

 private:
  Traits traits_;
};

// Whether the files call gate_proj, up_proj and down_proj what the family calls w1, w3 and w2. Only
// the files and their manifest do: a source's weights and a plan's layers have the family's names.
inline bool names_projections(const Format* format, const Family& family) {
  return format != nullptr && format->traits().replaces_experts && family.loading.numbered_experts;
}

// A name shared by the modules that must have one scheme in the format; empty if there are none.
std::string shared_set_of(const std::string& module, const Format& format);

std::span<const Format* const> all_formats();       // the default comes first
const Format& format_named(std::string_view name);  // a writable one, or a usage error
const Format* format_claiming(const Json& manifest);

const Format& auto_round_format();
const Format& compressed_tensors_format();
const Format& gptq_format();
const Format& groupwise_int_format();
const Format& fp8_perrow_format();
const Format& fp8_block_format();
const Format& awq_format();
const Format& modelopt_format();
const Format& gguf_format();
const Format& mlx_format();
const Format& slidesparse_format();  // an overlay: it lies on top of a plain or an 8-bit checkpoint

}  // namespace bitpress
