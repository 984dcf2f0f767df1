// An MLX folder as a Source: its tensors under transformers' names, and its experts apart.

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "formats/mlx.h"
#include "source/mlx_names.h"

namespace bitpress {
namespace {

bool is_taps(const TensorSpec& tensor) {
  return tensor.name.ends_with(".conv1d.weight") && tensor.shape.size() == 3;
}

std::string type_of_config(const Json& config) {
  const Json& type = member(config, "model_type");
  return type.is_string() ? type.get<std::string>() : "";
}

bool is_only_in_mlx(const StoredTensor& tensor, const MlxArchitecture& architecture) {
  if (architecture.adds_one && is_taps(tensor)) return tensor.shape[1] > 1 && tensor.shape[2] == 1;
  if (architecture.saved_prefix == "transformer.") return tensor.name.starts_with("model.h.");
  return tensor.shape.size() == 3 && tensor.name.ends_with(".up_proj.weight") &&
         tensor.name.ends_with(fmt::format(".{}.up_proj.weight", architecture.stack));
}

// A folder in float has no manifest. Unless its names differ, it is an ordinary checkpoint.
bool has_mlx_names(std::span<const StoredTensor> tensors, const MlxArchitecture& architecture) {
  const auto is_wrapped = [](const StoredTensor& tensor) {
    return tensor.name.starts_with("language_model.");
  };
  return (!architecture.saved_prefix.empty() && std::ranges::all_of(tensors, is_wrapped)) ||
         std::ranges::any_of(tensors, [&](const StoredTensor& tensor) {
           return is_only_in_mlx(tensor, architecture);
         });
}

// Takes a folder's weights apart, and puts them together, as transformers has them.
class MlxWeightMaker {
 public:
  MlxWeightMaker(const Source& source, const MlxArchitecture& architecture,
                 std::deque<StoredTensor>& slices)
      : source_(source),
        architecture_(architecture),
        slices_(slices),
        head_(mlx_head_module(architecture) + "."),
        stack_(fmt::format(".{}.", architecture.stack)),
        // mlx-lm adds the ones itself if the convolutions are still as transformers has them.
        adds_one_(architecture.adds_one &&
                  std::ranges::none_of(source.weights(), [](const Weight& weight) {
                    return is_taps(weight) && weight.shape[2] != 1;
                  })) {}

  void add(const Weight& stored) {
    const std::string name = model_name(stored.name);
    if (name.empty()) return left_out.push_back(stored.name);
    for (const char* suffix : {".scales", ".biases", ".global_scale"}) {
      if (!name.ends_with(suffix)) continue;
      fail_tensor(stored.path(), stored.name,
                  "belongs to no packed layer that bitpress can read; download the model again, or "
                  "start from its float checkpoint");
    }
    if (const size_t at = name.find(stack_); at != std::string::npos && is_stack(stored))
      return add_experts(stored, name.substr(0, at), name.substr(at + stack_.size()));
    if (architecture_.splits_latent && name.ends_with(".unembed_out.weight")) return;
    if (architecture_.splits_latent && name.ends_with(".embed_q.weight"))
      return add_latent(stored, name.substr(0, name.rfind("embed_q")));

    Weight& weight = weights.emplace_back(stored);
    weight.name = name;
    if (adds_one_ && is_taps(weight) && !weight.scheme) {
      const Shape shape{weight.shape[0], 1, weight.shape[1]};
      static_cast<Layer&>(weight) = plain_layer({name, weight.dtype, shape});
    }
    if (adds_one_ && is_offset_in_mlx(name) && !weight.scheme && is_float(weight.dtype))
      weight.change = ValueChange::PlusOne;
    weight.transposed = weight.shape.size() == 2 && is_conv1d(weight.module(), source_.family());
    if (weight.transposed) std::swap(weight.shape[0], weight.shape[1]);
  }

  std::vector<Weight> weights;
  std::vector<std::string> left_out;

 private:
  // Empty for a tensor outside the language model.
  std::string model_name(const std::string& name) const {
    const bool keeps_names = architecture_.saved_prefix.empty();
    if (name.starts_with(head_)) return keeps_names ? name : "lm_head." + name.substr(head_.size());
    if (!name.starts_with(architecture_.prefix)) return "";
    return keeps_names
               ? name
               : std::string(architecture_.saved_prefix) + name.substr(architecture_.prefix.size());
  }

  static bool is_stack(const Weight& weight) {
    return weight.rows > 0 && weight.shape.size() == (weight.name.ends_with(".bias") ? 2 : 3);
  }

  Weight slice(const Weight& stack, size_t index) {
    Weight part{plain_layer({"", stack.dtype, {stack.shape.begin() + 1, stack.shape.end()}})};
    part.scheme = stack.scheme;
    part.layout = stack.layout;
    for (const StoredTensor* tensor : stack.stored) {
      StoredTensor& share = slices_.emplace_back(*tensor);
      if (share.shape[0] != stack.shape[0]) fail_misfit(*tensor, *stack.scheme);
      share.shape.erase(share.shape.begin());
      share.offset += index * share.bytes();
      part.stored.push_back(&share);
    }
    return part;
  }

  void add_experts(const Weight& stack, const std::string& parent, const std::string& leaf) {
    if (weights.size() + stack.shape[0] > kMaxTensors)
      fail_tensor(stack.path(), stack.name, "stacks more experts than any model has");
    for (size_t expert = 0; expert < stack.shape[0]; ++expert) {
      const std::string name = fmt::format("{}.experts.{}.{}", parent, expert, leaf);
      weights.emplace_back(slice(stack, expert)).name =
          source_.family().loading.numbered_experts ? with_numbered_projections(name) : name;
    }
  }

  // kv_b_proj has, for each head, the rows of embed_q's transpose and then those of unembed_out.
  void add_latent(const Weight& keys, const std::string& parent) {
    const std::string partner = keys.name.substr(0, keys.name.rfind("embed_q")) + "unembed_out";
    const Weight* values = source_.find(partner + ".weight");
    if (values == nullptr || !is_stack(keys) || !is_stack(*values) ||
        keys.shape[0] != values->shape[0] || keys.shape[1] != values->shape[2] ||
        keys.shape[0] > kMaxTensors) {
      fail_tensor(keys.path(), keys.name,
                  "needs an unembed_out beside it, with the same heads and rank; download or "
                  "convert the model again");
    }
    const auto assembly = std::make_shared<Assembly>();
    for (size_t head = 0; head < keys.shape[0]; ++head) {
      for (const Weight* half : {&keys, values}) {
        Weight& piece = assembly->pieces.emplace_back(slice(*half, head));
        piece.name = half->name;
        const TensorView view = TensorView::of(piece);
        assembly->views.push_back(half == &keys ? view.transpose() : view);
      }
    }
    const size_t rows = keys.shape[0] * (keys.shape[2] + values->shape[1]);
    Weight& weight = weights.emplace_back(
        Weight{plain_layer({parent + "kv_b_proj.weight", keys.dtype, {rows, keys.shape[1]}})});
    weight.stored = keys.stored;
    weight.stored.insert(weight.stored.end(), values->stored.begin(), values->stored.end());
    weight.assembly = assembly;
  }

  const Source& source_;
  const MlxArchitecture& architecture_;
  std::deque<StoredTensor>& slices_;
  std::string head_, stack_;
  bool adds_one_;
};

}  // namespace

// The config keeps the manifest as its quantization_config alone, as other formats have it.
Manifest Source::open_mlx() {
  const Json& stated = member(checkpoint_.config(), "quantization");
  const std::string type = type_of_config(checkpoint_.config());
  const MlxArchitecture* architecture = mlx_architecture_for(type);
  const bool is_quantized = stated.contains("bits");
  if (!is_quantized && (architecture == nullptr || !manifest_in(checkpoint_.config()).is_null() ||
                        !has_mlx_names(checkpoint_.tensors(), *architecture)))
    return find_manifest(checkpoint_);

  Json manifest = is_quantized ? stated : Json{{"bits", 4}};
  manifest.erase("quant_method");
  if (!manifest.contains("group_size")) manifest["group_size"] = 64;
  if (member(manifest, "mode").is_null()) manifest["mode"] = "affine";
  Json config = checkpoint_.config();
  remove_manifest(config);
  config.erase("quantization");
  config["quantization_config"] = manifest;
  const MlxArchitecture* text = mlx_architecture_for(type + "_text");
  if (text != nullptr && text->is_unwrapped && !config.contains("text_config"))
    config["model_type"] = type + "_text";
  if (is_quantized &&
      std::ranges::count(checkpoint_.tensors(), DType::U32, &StoredTensor::dtype) == 0) {
    fail_file(checkpoint_.config_path(),
              "has MLX's \"quantization\", but no tensor is packed; remove that key, or check that "
              "the config belongs to these weights");
  }
  checkpoint_.set_config(std::move(config));
  return {.format = &mlx_format(), .json = manifest, .path = checkpoint_.config_path()};
}

// Until now the weights have the folder's own names and shapes, and they keep them on a fault.
void Source::add_mlx_weights() {
  try {
    if (const std::string refusal = mlx_refusal(family_); !refusal.empty()) {
      fail_file(checkpoint_.config_path(),
                "is of an MLX model that bitpress can only inspect, as {}; start from the model's "
                "float checkpoint",
                refusal);
    }
    MlxWeightMaker maker(*this, *mlx_architecture_for(family_.model_type), slices_);
    for (const Weight& weight : weights_) maker.add(weight);
    if (!maker.left_out.empty()) {
      warning_ =
          fmt::format("only the MLX folder's language model is read, without {}: {}",
                      count_of(maker.left_out.size(), "tensor"), list_some(maker.left_out, 1));
    }
    by_name_.clear();
    weights_ = std::move(maker.weights);
  } catch (const Error&) {
    mlx_fault_ = std::current_exception();
    return;
  }
  family_.module_prefix.clear();
  index_weights();
}

}  // namespace bitpress
