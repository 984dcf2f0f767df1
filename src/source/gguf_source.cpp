// A GGUF file as a Source: its keys as a config, and its tensors as the model's weights.

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/strings.h"
#include "formats/gguf_layouts.h"
#include "formats/gguf_names.h"
#include "source/tensor_view.h"

namespace bitpress {
namespace {

constexpr std::string_view kConvertAgain = "download or convert the model again";

// Names and settings are ASCII, and this keeps a damaged one fit for JSON.
std::string as_ascii(std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return c < ' ' || c > '~'; }, '?');
  return text;
}

GgufModel model_in(const Checkpoint& checkpoint) {
  const Json& name = member(checkpoint.metadata(), "general.architecture");
  GgufModel model{name.is_string() ? as_ascii(name.get<std::string>().substr(0, 100)) : "",
                  Json::object()};
  const std::string start = model.architecture + ".";
  for (const auto& [key, value] : checkpoint.metadata().get_ref<const Json::object_t&>()) {
    if (!key.starts_with(start) || key == start) continue;
    const bool is_words = value.is_array() && !value.empty() && value[0].is_string();
    append(model.keys, key.substr(start.size()),
           value.is_string() ? Json(as_ascii(value.get<std::string>()))
           : is_words        ? Json("a list of strings")
                             : value);
  }
  for (const StoredTensor& tensor : checkpoint.tensors()) model.tensors.insert(tensor.name);
  for (const char* table : {kRopeFactors, kShortRopeFactors, kLongRopeFactors}) {
    const StoredTensor* tensor = checkpoint.find(table);
    if (tensor == nullptr) continue;
    std::vector<float>& factors = model.rope_tables[table];
    if (tensor->dtype != DType::F32 || tensor->bytes() > 1 << 20) continue;
    factors.resize(element_count(tensor->shape));
    tensor->file->read(tensor->offset, factors.data(), tensor->bytes());
  }
  if (const StoredTensor* embedding = checkpoint.find("token_embd.weight"))
    model.vocabulary = embedding->shape[0];
  return model;
}

void refuse_unknown_models(const Checkpoint& checkpoint, const GgufModel& model, bool is_known) {
  const fs::path file = checkpoint.config_path();
  if (member(checkpoint.metadata(), "general.type") == "adapter") fail_adapter(file);
  if (model.architecture.empty())
    fail_file(file, "names no general.architecture, so it is no model; name a model's GGUF file");
  if (!is_known) {
    fail_file(file,
              "has the architecture \"{}\", whose tensors bitpress cannot map to a model; "
              "docs/gguf-families.md lists those that it can, and `bitpress inspect` takes any",
              model.architecture);
  }
  if (checkpoint.metadata().contains("prism.hadamard.version")) {
    fail_file(file,
              "has weights that are rotated (prism.hadamard), which bitpress cannot undo; use a "
              "file without that");
  }
}

void add_token_ids(const Json& metadata, size_t vocabulary, Json& config) {
  const auto id_of = [&](const char* token) {
    const Json& id = member(metadata, fmt::format("tokenizer.ggml.{}_token_id", token));
    return id.is_number_unsigned() && id < vocabulary ? id : Json();
  };
  config["bos_token_id"] = id_of("bos");
  config["eos_token_id"] = id_of("eos");
  config["pad_token_id"] = id_of("padding");
}

// Takes a file's tensors apart, and puts them together, as its names say.
class WeightMaker {
 public:
  WeightMaker(const Source& source, std::deque<StoredTensor>& slices)
      : source_(source), checkpoint_(source.checkpoint()), slices_(slices) {}

  void add(const GgufName& name) {
    const auto is_held = [&](const GgufRun& run) {
      return checkpoint_.find(run.tensor) != nullptr;
    };
    const auto form = std::ranges::find_if(
        name.forms, [&](const GgufName::Form& runs) { return std::ranges::all_of(runs, is_held); });
    if (form == name.forms.end()) {
      if (name.is_optional) return;
      fail_tensor(checkpoint_.config_path(),
                  std::ranges::find_if_not(name.forms[0], is_held)->tensor,
                  "is missing, though the file's metadata calls for it; {}", kConvertAgain);
    }
    for (const GgufName::Form& other : name.forms) {
      for (const GgufRun& run : other) taken_.emplace(checkpoint_.find(run.tensor), 0);
    }
    for (size_t expert = 0; expert < std::max<size_t>(name.experts, 1); ++expert) {
      Weight weight =
          form->size() == 1 ? piece(name, form->front(), expert) : assembled(name, *form);
      weight.name = name.weight_of(expert);
      if (name.unit_side) {
        std::erase(weight.shape, 1);
        if (weight.shape.size() != *name.unit_side + 1) fail_misfit(*weight.stored[0]);
        weight.shape.insert(weight.shape.begin() + *name.unit_side, 1);
      }
      weight.transposed = weight.shape.size() == 2 && is_conv1d(weight.module(), source_.family());
      if (weight.transposed) std::swap(weight.shape[0], weight.shape[1]);
      if (!name.mark(weight) || (weight.scheme && name.change != ValueChange::None))
        fail_misfit(*weight.stored[0]);
      weights.push_back(std::move(weight));
    }
  }

  void refuse_unused(const DecoderOptions& decoder) const {
    for (const StoredTensor& tensor : checkpoint_.tensors()) {
      if (const auto found = taken_.find(&tensor); found != taken_.end()) {
        if (found->second != 0 && found->second != tensor.bytes()) fail_misfit(tensor);
      } else if (!is_spare(tensor.name, decoder)) {
        fail_tensor(
            tensor.file->path(), as_ascii(tensor.name),
            "has no place in a {} model as bitpress knows it; the file may be for a fork or "
            "a later version of llama.cpp",
            source_.gguf()->architecture);
      }
    }
  }

  std::vector<Weight> weights;

 private:
  // Ollama's towers, a rope's table, which the config holds, a draft block, and unused keys.
  bool is_spare(const std::string& name, const DecoderOptions& decoder) const {
    if (name.starts_with("v.") || name.starts_with("a.") || name.starts_with("mm.")) return true;
    if (!name.starts_with("blk.")) return source_.gguf()->rope_tables.contains(name);
    size_t block = 0;
    std::from_chars(name.data() + 4, name.data() + name.size(), block);
    if (block >= decoder.layers.size()) return block < member(source_.gguf()->keys, "block_count");
    return decoder.layers[block].attention.sharing == AttentionOptions::Sharing::Reuses &&
           (contains(name, ".attn_k") || contains(name, ".attn_v"));
  }

  [[noreturn]] void fail_misfit(const StoredTensor& part) const {
    const StoredTensor& tensor = *checkpoint_.find(part.name);
    fail_tensor(tensor.file->path(), tensor.name,
                "is {} {}, which does not fit the file's metadata; {}",
                tensor.blocks != nullptr ? tensor.blocks->name : dtype_name(tensor.dtype),
                format_shape(shape_in_weights(tensor)), kConvertAgain);
  }

  const StoredTensor& slice(const GgufName& name, const GgufRun& run, size_t expert) {
    const StoredTensor& tensor = *checkpoint_.find(run.tensor);
    const bool is_bias = run.tensor.ends_with(".bias");
    if (tensor.bytes() == 0 || (is_bias && tensor.blocks != nullptr)) fail_misfit(tensor);
    if (name.experts == 0 && run.rows == 0) return tensor;
    const size_t width = is_bias ? 1 : tensor.shape.back();
    const size_t share = element_count(tensor.shape) / width / std::max<size_t>(name.experts, 1);
    const size_t rows = run.across > 0 ? run.across : run.rows > 0 ? run.rows : share;
    if ((name.experts > 1 && tensor.shape[0] != name.experts) || rows == 0 ||
        run.first + rows > share)
      fail_misfit(tensor);
    StoredTensor& part = slices_.emplace_back(tensor);
    part.shape = is_bias ? Shape{rows} : Shape{rows, width};
    part.offset += (expert * share + run.first) * width * dtype_bytes(tensor.dtype);
    return part;
  }

  Weight piece(const GgufName& name, const GgufRun& run, size_t expert) {
    const StoredTensor& stored = slice(name, run, expert);
    taken_[checkpoint_.find(run.tensor)] += stored.bytes();
    Weight weight{plain_layer(
        {name.weight, stored.blocks ? source_.dtype() : stored.dtype, shape_in_weights(stored)})};
    if (stored.blocks != nullptr ? !store_as(*stored.blocks, weight) : !is_float(stored.dtype)) {
      fail_tensor(stored.file->path(), stored.name,
                  "is {}, which bitpress cannot decode; use the model in another of GGUF's types",
                  stored.blocks != nullptr ? stored.blocks->name : dtype_name(stored.dtype));
    }
    weight.stored = {&stored};
    return weight;
  }

  Weight assembled(const GgufName& name, const GgufName::Form& runs) {
    const auto assembly = std::make_shared<Assembly>();
    std::vector<const StoredTensor*> stored;
    size_t rows = 0;
    for (const GgufRun& run : runs) {
      const Weight& part = assembly->pieces.emplace_back(piece(name, run, 0));
      const TensorView whole = TensorView::of(part);
      const TensorView& view =
          assembly->views.emplace_back(run.across > 0 ? whole.transpose() : whole);
      if (view.cols() != assembly->views[0].cols() || (run.rows > 0 && view.rows() != run.rows))
        fail_misfit(*part.stored[0]);
      stored.push_back(part.stored[0]);
      rows += view.rows();
    }
    Weight weight{plain_layer({"", assembly->pieces[0].dtype, {rows, assembly->views[0].cols()}})};
    weight.stored = std::move(stored);
    weight.assembly = assembly;
    return weight;
  }

  const Source& source_;
  const Checkpoint& checkpoint_;
  std::deque<StoredTensor>& slices_;
  std::map<const StoredTensor*, uint64_t> taken_;  // bytes; none of a second form of a weight
};

}  // namespace

Shape shape_in_weights(const TensorSpec& tensor) {
  Shape shape = tensor.shape;
  if (tensor.blocks != nullptr)
    shape.back() = shape.back() / tensor.blocks->bytes * tensor.blocks->weights;
  return shape;
}

Manifest Source::open_gguf() {
  gguf_ = std::make_shared<GgufModel>(model_in(checkpoint_));
  architecture_ = gguf_architecture_of(*gguf_);
  try {
    refuse_unknown_models(checkpoint_, *gguf_, architecture_ != nullptr);
    Json config = config_of_gguf(*architecture_, *gguf_, checkpoint_.config_path());
    add_token_ids(checkpoint_.metadata(), gguf_->vocabulary, config);
    const StoredTensor* embedding = checkpoint_.find("token_embd.weight");
    const bool is_plain = embedding != nullptr && is_float(embedding->dtype);
    config["dtype"] = torch_name(is_plain ? embedding->dtype : DType::BF16);
    checkpoint_.set_config(std::move(config));
  } catch (const Error&) {
    gguf_fault_ = std::current_exception();
  }
  return {.format = &gguf_format(), .path = checkpoint_.config_path()};
}

void Source::add_gguf_weights() {
  if (gguf_fault_) return;
  try {
    const DecoderOptions decoder = read_decoder_options(family_, checkpoint_);
    if (!decoder.faults.first.empty()) {
      fail_file(checkpoint_.config_path(),
                "amounts to a {} model whose {}; use llama.cpp for this file", family_.model_type,
                decoder.faults.first);
    }
    const ModelNames names{.prefix = decoder.prefix, .mixture_of = [&](const std::string&) {
                             return architecture_->mixture;
                           }};
    WeightMaker maker(*this, slices_);
    for (const GgufName& name : gguf_names(*architecture_, *gguf_, decoder, names)) maker.add(name);
    maker.refuse_unused(decoder);
    weights_ = std::move(maker.weights);
  } catch (const Error&) {
    gguf_fault_ = std::current_exception();
  }
  index_weights();
}

}  // namespace bitpress
