#include "source/source.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "families/decoder_options.h"

namespace bitpress {
namespace {

constexpr size_t kMostBlocks = 100'000;

// Whether any weight's name starts like this. `names` are sorted.
bool has_start(const std::vector<std::string_view>& names, const std::string& start) {
  const auto found = std::ranges::lower_bound(names, std::string_view(start));
  return found != names.end() && found->starts_with(start);
}

bool lacks_head(const Source& source) {
  const Json& config = source.checkpoint().config();
  Json tied = member(config, "tie_word_embeddings");
  if (tied.is_null()) tied = member(text_config(config), "tie_word_embeddings");
  if (tied.is_null()) tied = source.family().tied_by_default;
  const bool predicts = has_architecture(config, "ForCausalLM") ||
                        has_architecture(config, "LMHeadModel") ||
                        has_architecture(config, "ForConditionalGeneration");
  return predicts && tied == false && source.head() == nullptr;
}

// Calls `visit` for each tensor that the config calls for; of a block that is absent, only for the
// first. Where the config leaves sizes out, sides are not known.
void each_expected(const Source& source, const std::function<void(const ExpectedTensor&)>& visit) {
  const Family& family = source.family();
  std::vector<std::string_view> names;
  for (const Weight& weight : source.weights()) names.emplace_back(weight.name);
  std::ranges::sort(names);
  const std::string& own = family.style.prefix;
  std::string prefix = own;
  for (const std::string& other :
       {std::string(), "language_model." + own, own + "language_model.", own}) {
    if (has_start(names, other + family.style.blocks + ".")) prefix = other;
  }
  if (const Weight* embedding = source.token_embedding(); embedding && family.wraps_text)
    prefix = embedding->name.substr(0, embedding->name.rfind(family.style.embedding));
  const std::string blocks = prefix + family.style.blocks + ".";
  if (family.options.empty()) {
    const bool is_usual = prefix.starts_with(own) && has_start(names, blocks);
    for (size_t i = 0; is_usual && i < std::min(family.layers.value_or(0), kMostBlocks); ++i) {
      if (!has_start(names, fmt::format("{}{}.", blocks, i)))
        visit({fmt::format("{}{}.*", blocks, i)});
    }
    return;
  }

  const DecoderOptions decoder = read_decoder_options(family, source.checkpoint());
  const auto expect = [&](const std::string& name, std::vector<ExpectedTensor::Side> sides) {
    if (decoder.faults.lacks_sizes) sides.assign(sides.size(), {});
    visit({name, std::move(sides)});
  };
  for (size_t i = 0; i < std::min(family.layers.value_or(0), decoder.layers.size()); ++i) {
    const std::string block = fmt::format("{}{}.", blocks, i);
    const auto has = [&](const std::string& name) { return source.find(block + name) != nullptr; };
    for (ExpectedTensor& tensor : block_tensors(decoder, i, has)) {
      expect(block + tensor.name, std::move(tensor.sides));
      if (!has_start(names, block)) break;
    }
  }
  const Json& config = source.checkpoint().config();
  const Json& stated = member(text_config(config), "vocab_size");
  // Some wrappers add rows for their own tokens.
  const ExpectedTensor::Side vocabulary{
      stated.is_number_unsigned() && !family.wraps_text ? stated.get<size_t>() : 0, "vocab_size"};
  const ExpectedTensor::Side hidden{decoder.hidden, "hidden_size"};
  const std::string embedding = prefix + decoder.embedding + ".weight";
  const bool has_head = source.find("lm_head.weight") != nullptr;
  // Of two tied tensors, either may be the one that is stored.
  if (source.find(embedding) != nullptr || !has_head ||
      member(config, "tie_word_embeddings") != true)
    expect(embedding, {vocabulary, hidden});
  if (decoder.norm != DecoderStyle::Norm::LayerWithoutWeights)
    expect(prefix + decoder.final_norm + ".weight", {hidden});
  if (!decoder.positions.empty()) expect(prefix + decoder.positions + ".weight", {{}, hidden});
  if (has_head || lacks_head(source)) expect("lm_head.weight", {vocabulary, hidden});
}

[[noreturn]] void fail_shape(const Source& source, const Weight& weight,
                             const std::string& expectation) {
  if (source.checkpoint().is_gguf()) {
    fail_tensor(weight.path(), weight.stored[0]->name,
                "is {}, but {}; download or convert the model again", format_shape(weight.shape),
                expectation);
  }
  if (weight.scheme && weight.scheme->codec == &kAffineCodec) {
    fail_tensor(
        weight.path(), weight.name,
        "is {} in groups of {}, but {}; check the \"group_size\" under its \"quantization\"",
        format_shape(weight.shape), weight.scheme->group_size, expectation);
  }
  fail_tensor(weight.path(), weight.name,
              "is {}, but {}; if it was saved from several GPUs, gather it first (zero_to_fp32.py, "
              "or a full state dict), and else check that config.json belongs to these weights",
              format_shape(weight.shape), expectation);
}

// What the weight's shape should be; empty if it is that.
std::string shape_fault(const Weight& weight, std::vector<ExpectedTensor::Side> sides,
                        const Source& source) {
  if (is_conv1d(weight.module(), source.family())) std::ranges::reverse(sides);
  if (weight.shape.size() != sides.size())
    return fmt::format("must have {}", count_of(sides.size(), "side"));
  for (size_t i = 0; i < sides.size(); ++i) {
    if (sides[i].size != 0 && weight.shape[i] != sides[i].size)
      return fmt::format("{} makes its {} side {} ({})",
                         source.checkpoint().is_gguf() ? "the file's metadata" : "config.json",
                         i == 0 ? "first" : "second", sides[i].size, sides[i].keys);
  }
  return "";
}

}  // namespace

void check_shapes(const Source& source) {
  if (source.checkpoint().config().is_null()) return;
  const Family& family = source.family();
  if (family.layers > kMostBlocks) {
    fail_file(source.checkpoint().location().folder() / "config.json",
              "gives {} as num_hidden_layers (or n_layer), which no model has; mend it",
              *family.layers);
  }
  for (const Weight& weight : source.weights()) {
    if (!weight.name.ends_with(".weight")) continue;
    if (weight.shape.size() < 2 && is_projection(weight.module()))
      fail_shape(source, weight, "must be a matrix");
    if (weight.shape == Shape{0}) fail_shape(source, weight, "no layer's weight is empty");
  }
  std::vector<std::string> misfits;
  std::string first_fault;
  each_expected(source, [&](const ExpectedTensor& tensor) {
    const Weight* weight = source.find(tensor.name);
    const std::string fault = weight ? shape_fault(*weight, tensor.sides, source) : "";
    if (first_fault.empty()) first_fault = fault;
    if (!fault.empty()) misfits.push_back(tensor.name);
  });
  if (misfits.size() > 1)
    first_fault +=
        fmt::format(" (likewise {})", list_some({misfits.begin() + 1, misfits.end()}, 2));
  if (!misfits.empty()) fail_shape(source, *source.find(misfits[0]), first_fault);
}

std::vector<std::string> missing_tensors(const Source& source) {
  std::vector<std::string> missing;
  each_expected(source, [&](const ExpectedTensor& tensor) {
    if (source.find(tensor.name) == nullptr) missing.push_back(tensor.name);
  });
  return missing;
}

std::string describe_missing(const std::vector<std::string>& missing) {
  return fmt::format("config.json calls for {}, which the checkpoint lacks", list_some(missing));
}

}  // namespace bitpress
