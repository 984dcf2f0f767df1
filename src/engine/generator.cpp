#include "engine/generator.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/text_file.h"

namespace bitpress {

Generator::Generator(const Model& model, uint64_t weight_bytes) : model_(model) {
  const auto fits = [&](uint64_t bytes) {
    if (bytes > weight_bytes) return false;
    weight_bytes -= bytes;
    return true;
  };
  for (size_t i = 0; i < model.blocks() && fits(model.outline(i).bytes()); ++i)
    resident_blocks_.push_back(model.weights(i));
  const uint64_t slice_bytes = Model::kHeadSlice * model.hidden() * sizeof(float);
  for (size_t i = 0; i < model.head_slices() && fits(slice_bytes); ++i)
    resident_head_.push_back(model.head(i));
}

void Generator::start(size_t sequences, size_t capacity) {
  memories_.assign(model_.blocks(), {capacity});
  batch_ = {sequences};
}

Tensor Generator::step(std::span<const int32_t> ids) {
  Device& device = model_.device();
  Ops ops(device);
  batch_.start += batch_.length;
  batch_.length = ids.size() / batch_.sequences;
  Var x = model_.embed(ids, batch_);
  for (size_t i = 0; i < model_.blocks(); ++i) {
    Weights passing = model_.weights(i);
    Weights& weights = i < resident_blocks_.size() ? resident_blocks_[i] : passing;
    x = model_.run_block(i, {ops, weights, batch_, &memories_[i]}, x);
  }
  const size_t hidden = x.cols();
  const Var by_sequence = ops.reshape(x, batch_.length * hidden);
  x = model_.finish(ops, ops.columns(by_sequence, by_sequence.cols() - hidden, hidden));

  Tensor logits = device.allocate(batch_.sequences, model_.vocabulary());
  for (size_t i = 0; i < model_.head_slices(); ++i) {
    const Var slice = apply(ops, i < resident_head_.size() ? resident_head_[i] : model_.head(i), x);
    device.copy(slice.value(), logits.col_range(i * Model::kHeadSlice, slice.cols()));
  }
  return logits;
}

std::vector<int32_t> draw_tokens(const Model& model, const Tensor& logits, double temperature,
                                 std::span<Random> generators) {
  Device& device = model.device();
  const auto sharpness = static_cast<float>(temperature > 0 ? std::min(1 / temperature, 1e30) : 1);
  device.run(logits.rows, kernels::Softmax{logits, sharpness});
  const std::vector<float> all = device.to_host(logits);
  std::vector<int32_t> tokens;
  for (size_t row = 0; row < logits.rows; ++row) {
    const auto chances = std::span(all).subspan(row * logits.cols, logits.cols);
    if (std::isnan(chances[0])) fail_not_finite(model);
    auto token = chances.end();
    if (temperature > 0) {
      double left = generators[row].uniform();
      token =
          std::find_if(chances.begin(), chances.end(), [&](float p) { return (left -= p) < 0; });
    }
    if (token == chances.end()) token = std::max_element(chances.begin(), chances.end());
    tokens.push_back(static_cast<int32_t>(token - chances.begin()));
  }
  return tokens;
}

std::vector<int32_t> special_tokens(const Model& model, std::string_view key) {
  const Checkpoint& checkpoint = model.source().checkpoint();
  const fs::path file = checkpoint.location().folder() / "generation_config.json";
  const Json generation = fs::exists(file) ? parse_json(read_text_file(file), file) : Json();
  std::vector<int32_t> ids;
  for (const Json* config :
       {&generation, &checkpoint.config(), &text_config(checkpoint.config())}) {
    for (const Json& id : member(*config, key)) {
      if (id.is_number_unsigned() && id < model.vocabulary()) ids.push_back(id.get<int32_t>());
    }
    if (!ids.empty()) break;
  }
  return ids;
}

void fail_not_finite(const Model& model) {
  fail_file(
      model.source().checkpoint().location().folder(),
      "running the model gives a NaN or an infinity; `bitpress verify` finds weights that are "
      "not finite");
}

}  // namespace bitpress
