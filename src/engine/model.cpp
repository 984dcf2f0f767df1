#include "engine/model.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress {
namespace {

// A state holds a token's id times this: exactly, and too small to count in its length.
constexpr float kIdUnit = 0x1p-40F;

DecoderOptions runnable_decoder(const Source& source) {
  const fs::path file = source.checkpoint().config_path();
  const Json& json = source.checkpoint().config();
  if (json.is_null()) fail_file(file, "is missing, and the model cannot be run without it");
  if (source.family().options.empty()) {
    fail_file(
        file,
        "cannot run a model whose \"model_type\" is {}: docs/families.md lists those that bitpress "
        "runs, such as llama. Any other can be compressed without data, and checked with `bitpress "
        "verify --against`",
        show_json(member(source.family().wraps_text ? text_config(json) : json, "model_type")));
  }
  DecoderOptions decoder = read_decoder_options(source.family(), source.checkpoint());
  if (!decoder.faults.first.empty())
    fail_file(file, "cannot run a model whose {}", decoder.faults.first);
  return decoder;
}

// Tensors that old files hold though they are no weights, and scales that are read elsewhere.
bool is_spare(const Weight& weight) {
  return weight.name.ends_with(".inv_freq") || weight.name.ends_with(".attn.bias") ||
         weight.name.ends_with(".masked_bias") || weight.role.kind == Role::Kind::ActivationScale ||
         weight.role.kind == Role::Kind::FusedExperts || is_fused_bias(weight);
}

}  // namespace

Model::Model(const Source& source, Device& device)
    : catalog_(std::make_shared<Catalog>(source)),
      device_(&device),
      decoder_(runnable_decoder(source)) {
  find_ends();
  for (size_t block = 0; block < blocks(); ++block) outlines_->push_back(check_block(block));
  refuse_unused_tensors();
  Ops ops(shape_device());
  finish(ops, shape_device().allocate(1, state_width()));
}

Model Model::on(Device& device) const {
  Model model = *this;
  model.device_ = &device;
  return model;
}

void Model::find_ends() {
  const std::string embedding = decoder_.embedding + ".weight";
  for (const Weight& weight : source().weights()) {
    if (weight.name.ends_with(embedding) && weight.role.tower == Role::Tower::Text)
      prefix_ = weight.name.substr(0, weight.name.size() - embedding.size());
  }
  embedding_ = &catalog_->require(prefix_ + embedding, 0, hidden());
  if (const std::string& name = decoder_.positions; !name.empty())
    positions_ = &catalog_->require(prefix_ + name + ".weight", longest_context(), hidden());

  if (const Weight* head = source().head()) {
    head_ = &catalog_->require(head->name, embedding_->layer.rows, hidden());
  } else if (source().tied_embedding() != nullptr) {
    head_ = embedding_;
  }
}

void Model::require_head(std::string_view advice) const {
  if (has_head()) return;
  fail_tensor(source().checkpoint().location().folder(), "lm_head.weight",
              "is missing, so the model predicts no tokens; {}", advice);
}

Weights Model::weights_on(Device& device, size_t block) const {
  return {*catalog_, device, fmt::format("{}{}.{}.", prefix_, decoder_.blocks, block)};
}

Weights Model::check_block(size_t block) const {
  Ops ops(shape_device());
  Weights weights = weights_on(shape_device(), block);
  run_block(block, {ops, weights, {1, 1}}, shape_device().allocate(1, state_width()));
  return weights;
}

// A tensor that the pass does not use means a variant of the family that it does not know.
void Model::refuse_unused_tensors() const {
  const std::string list = prefix_ + decoder_.blocks + ".";
  const Json& config = text_config(source().checkpoint().config());
  const auto refuse = [&](const Weight& weight) {
    fail_tensor(weight.path(), weight.name,
                "has no place in the {} model that config.json describes; check that it belongs to "
                "these weights",
                source().family().model_type);
  };
  for (const Weight& weight : source().weights()) {
    if (!weight.name.starts_with(list) || is_spare(weight)) continue;
    size_t block = blocks();
    std::from_chars(weight.name.data() + list.size(), &*weight.name.end(), block);
    if (block >= blocks() &&
        (member(config, "num_nextn_predict_layers") > 0 || member(config, "num_mtp_layers") > 0))
      continue;  // a draft layer
    if (block >= blocks()) refuse(weight);
    const Weights& used = outline(block);
    const std::string name = weight.name.substr(std::min(used.prefix().size(), weight.name.size()));
    if (decoder_.layers[block].attention.sharing == AttentionOptions::Sharing::Reuses &&
        (name.starts_with("self_attn.k_") || name.starts_with("self_attn.v_")))
      continue;
    const bool of_linear = used.linears().contains(name.substr(0, name.rfind('.'))) &&
                           (name.ends_with(".weight") || name.ends_with(".bias"));
    const bool is_denied =
        (name == "self_attn.o_proj.bias" && member(config, "attention_bias") == false &&
         member(config, "attention_out_bias") != true) ||
        (name == "mlp.down_proj.bias" && member(config, "mlp_bias") == false);
    if (is_denied || (!of_linear && !used.others().contains(name))) refuse(weight);
  }
}

Tensor Model::embed_tokens(Device& device, std::span<const int32_t> ids) const {
  return Ops(device).scale(load_rows(device, *embedding_, ids), decoder_.embedding_scale).value();
}

Tensor Model::embed(std::span<const int32_t> ids, const Batch& batch) const {
  Tensor x = embed_tokens(*device_, ids);
  if (positions_ != nullptr) {
    std::vector<int32_t> places(ids.size());
    for (size_t i = 0; i < ids.size(); ++i)
      places[i] = static_cast<int32_t>(batch.start + i % batch.length);
    device_->add_to(x, load_rows(*device_, *positions_, places));
  }
  if (state_width() == hidden()) return x;
  Tensor state = device_->filled(x.rows, state_width());
  device_->copy(x, state.col_range(0, hidden()));
  std::vector<float> marks(ids.size());
  std::ranges::transform(ids, marks.begin(), [](int32_t id) { return kIdUnit * id; });
  if (decoder_.layer_input_size > 0) device_->upload(marks.data(), state.col_range(hidden(), 1));
  return state;
}

// The block's share of a second embedding, mixed with its share of a projection of the first.
Tensor Model::layer_input(Device& device, size_t block, const Tensor& state) const {
  const size_t size = decoder_.layer_input_size;
  Matrix table = catalog_->require(prefix_ + "embed_tokens_per_layer.weight", 0, blocks() * size);
  const Matrix& projection =
      catalog_->require(prefix_ + "per_layer_model_projection.weight", blocks() * size, hidden());
  table.view = table.view.slice_cols(block * size, table.layer.cols = size);
  std::vector<int32_t> ids;
  for (const float mark : device.to_host(state.col_range(hidden(), 1)))
    ids.push_back(static_cast<int32_t>(mark / kIdUnit));
  if (const size_t id = std::ranges::max(ids); id >= table.layer.rows)
    fail_tensor(table.view.weight->path(), table.layer.name, "has no row for the token {}", id);

  Ops ops(device);
  Weights weights(*catalog_, device, prefix_);
  Pass pass{ops, weights};
  const Var projected =
      ops.linear(embed_tokens(device, ids), load_rows(device, projection, block * size, size));
  const Var normed = run_norm(pass, decoder_, "per_layer_projection_norm",
                              ops.scale(projected, 1 / std::sqrt(static_cast<float>(hidden()))));
  const Var sum =
      ops.add(normed, load_rows(device, table, ids), std::sqrt(static_cast<float>(size)));
  return ops.scale(sum, std::sqrt(0.5F)).value();
}

Var Model::run_block(size_t block, Pass pass, const Var& state) const {
  if (decoder_.layer_input_size > 0)
    pass.layer_input = layer_input(pass.ops.device(), block, state.value());
  return run_decoder_block(pass, decoder_, block, state);
}

Var Model::finish(Ops& ops, const Var& x) const {
  Weights weights(*catalog_, ops.device(), prefix_);
  Pass pass{ops, weights};
  return ops.scale(run_norm(pass, decoder_, decoder_.final_norm, residual_stream(ops, decoder_, x)),
                   decoder_.logit_scale);
}

Linear Model::head(size_t slice) const {
  const size_t first = slice * kHeadSlice;
  Linear linear =
      load_linear(*device_, *catalog_, *head_, first, std::min(kHeadSlice, vocabulary() - first));
  linear.cap = decoder_.logit_cap;
  return linear;
}

}  // namespace bitpress
