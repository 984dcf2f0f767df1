#include "source/mlx_names.h"

#include <charconv>
#include <map>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress {
namespace {

// "weight" or "bias", if the tensor is the head's.
std::optional<std::string> leaf_of_head(const std::string& name) {
  for (const std::string_view head : {"lm_head.", "language_model.lm_head."}) {
    if (name.starts_with(head)) return name.substr(head.size());
  }
  return std::nullopt;
}

std::map<MlxNames::Place, Matrix> mlx_modules(const Source& source,
                                              const MlxArchitecture& architecture) {
  const MlxNames names(source, architecture);
  std::map<MlxNames::Place, Matrix> modules;
  for (const Weight& weight : source.weights()) {
    if (!names.why_left_out(weight).empty()) continue;
    for (Matrix& matrix : as_modules(weight, source)) {
      MlxNames::Place place = names.place_of(matrix.layer.name);
      modules.emplace(std::move(place), std::move(matrix));
    }
  }
  return modules;
}

}  // namespace

std::string mlx_head_module(const MlxArchitecture& architecture) {
  return fmt::format("{}lm_head",
                     architecture.prefix.substr(0, architecture.prefix.rfind("model")));
}

MlxNames::MlxNames(const Source& source, const MlxArchitecture& architecture)
    : architecture_(architecture),
      decoder_(read_decoder_options(source.family(), source.checkpoint())) {
  const Weight* embedding = source.token_embedding();
  if (embedding == nullptr) {
    fail_tensor(source.checkpoint().location().folder(), decoder_.embedding + ".weight",
                "is missing; check that config.json belongs to these weights");
  }
  prefix_ = embedding->name.substr(0, embedding->name.rfind(decoder_.embedding));
}

std::string_view MlxNames::why_left_out(const Weight& weight) const {
  const std::string& name = weight.name;
  const std::string blocks = prefix_ + decoder_.blocks + ".";
  size_t block = 0;
  if (name.starts_with(blocks))
    std::from_chars(name.data() + blocks.size(), name.data() + name.size(), block);
  if (weight.role.tower == Role::Tower::Mtp || block >= decoder_.layers.size()) return "MTP";
  if (weight.role.tower == Role::Tower::Vision) return "vision or audio";
  if (!name.starts_with(prefix_) && !leaf_of_head(name)) return "outside the language model";
  const bool shares_keys =
      decoder_.layers[block].attention.sharing == AttentionOptions::Sharing::Reuses;
  const bool is_unused =
      weight.role.kind == Role::Kind::ActivationScale || name.ends_with(".inv_freq") ||
      name.ends_with(".attn.bias") || name.ends_with(".masked_bias") ||
      (shares_keys && (contains(name, "self_attn.k_") || contains(name, "self_attn.v_")));
  return is_unused ? kUnused : "";
}

MlxNames::Place MlxNames::place_of(const std::string& name) const {
  if (const std::optional<std::string> leaf = leaf_of_head(name))
    return {mlx_head_module(architecture_) + "." + *leaf};
  std::string tensor = renamed(
      with_named_projections(std::string(architecture_.prefix) + name.substr(prefix_.size())),
      architecture_.renames);
  constexpr std::string_view kExperts = ".experts.";
  const size_t at = tensor.find(kExperts);
  if (at == std::string::npos) return {tensor};
  size_t expert = 0;
  const auto [end, error] =
      std::from_chars(&tensor[at + kExperts.size()], tensor.data() + tensor.size(), expert);
  if (error != std::errc()) return {tensor};
  tensor.replace(at + 1, end - &tensor[at + 1], architecture_.stack);
  return {tensor, expert};
}

std::vector<std::pair<Matrix, TensorView>> pair_with_mlx(const Source& model,
                                                         const Source& source) {
  if (source.family().options.empty()) {
    fail_file(source.checkpoint().config_path(),
              "describes no model that bitpress knows in MLX; is --against the right model?");
  }
  const MlxArchitecture& architecture = *mlx_architecture_for(model.family().model_type);
  std::map<MlxNames::Place, Matrix> wanted = mlx_modules(source, architecture);
  const MlxNames::Place head{mlx_head_module(architecture) + ".weight"};
  if (model.head() != nullptr && source.tied_embedding() != nullptr) {
    wanted.emplace(head, as_tensor(*source.tied_embedding()));
  } else if (model.head() == nullptr && source.tied_embedding() != nullptr) {
    wanted.erase(head);
  }
  std::vector<std::pair<Matrix, TensorView>> pairs;
  for (auto& [place, matrix] : mlx_modules(model, architecture)) {
    const Layer& layer = matrix.layer;
    const fs::path& file = matrix.view.weight->path();
    const auto found = wanted.extract(place);
    if (!found)
      fail_tensor(file, layer.name, "is not in the source; is --against the right model?");
    const TensorView& view = found.mapped().view;
    if (view.rows() != layer.rows || view.cols() != layer.cols) {
      fail_tensor(file, layer.name,
                  "is {} by {}, but {} by {} in the source; is --against the right model?",
                  layer.rows, layer.cols, view.rows(), view.cols());
    }
    pairs.emplace_back(std::move(matrix), view);
  }
  if (!wanted.empty()) {
    fail_tensor(model.checkpoint().location().folder(), wanted.begin()->second.layer.name,
                "is in the source but not here ({} in all); make the checkpoint again from its "
                "source",
                count_of(wanted.size(), "tensor"));
  }
  return pairs;
}

}  // namespace bitpress
