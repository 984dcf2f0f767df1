#include "source/tensor_view.h"

#include "base/error.h"

namespace bitpress {
namespace {

using Experts = Family::Experts;

// Fused tensors and the modules that they hold; the second takes the later half of the outputs.
struct Fusion {
  std::string_view leaf;
  std::vector<std::string_view> modules;
  std::string_view partner;
};

const std::vector<Fusion> kFusions{
    {"gate_up_proj", {"gate_proj", "up_proj"}, "down_proj"},
    {"down_proj", {"down_proj"}, "gate_up_proj"},
    {"w13", {"w1", "w3"}, "w2"},
    {"w2", {"w2"}, "w13"},
    {"input_linear", {"gate_proj", "up_proj"}, "output_linear"},
    {"output_linear", {"down_proj"}, "input_linear"},
    {"gate_proj", {"gate_proj"}, ""},
    {"up_proj", {"up_proj"}, ""},
};

// With hidden size H and expert width I, the pair is [2I, H] and [H, I], or [H, 2I] and [I, H]: no
// shapes fit both. Checkpoints of one family come both ways, so shapes beat the table.
std::optional<Experts> arrangement(const Weight& weight, const Weight* partner, bool is_double,
                                   const Source& source) {
  const std::optional<Experts> known = source.family().experts;
  if (known == Experts::Interleaved) return known;
  if (partner != nullptr && partner->shape.size() == 3) {
    const Shape& up = is_double ? weight.shape : partner->shape;
    const Shape& down = is_double ? partner->shape : weight.shape;
    if (up[1] == 2 * down[2] && up[2] == down[1]) return Experts::OutputsFirst;
    if (up[2] == 2 * down[1] && up[1] == down[2]) return Experts::InputsFirst;
  }
  if (known) return known;
  const Json& hidden = member(text_config(source.checkpoint().config()), "hidden_size");
  if ((hidden == weight.shape[1]) == (hidden == weight.shape[2])) return std::nullopt;
  const bool reads_hidden =
      !weight.module().ends_with("down_proj") && !weight.module().ends_with("w2");
  return (hidden == weight.shape[2]) == reads_hidden ? Experts::OutputsFirst : Experts::InputsFirst;
}

std::vector<Matrix> split_experts(const Weight& weight, const Source& source) {
  const bool is_bias = is_fused_bias(weight);
  const std::string module =
      is_bias ? weight.name.substr(0, weight.name.size() - 5) : weight.module();
  const size_t dot = module.rfind('.');
  const std::string parent = module.substr(0, dot);
  const auto fusion = std::find_if(kFusions.begin(), kFusions.end(), [&](const Fusion& row) {
    return row.leaf == module.substr(dot + 1);
  });
  if (fusion == kFusions.end()) return {};
  const Weight* partner = source.find(
      fmt::format("{}.{}{}", parent, fusion->partner, weight.name.substr(module.size())));
  const size_t shares = fusion->modules.size();
  const auto order = is_bias ? source.family().experts.value_or(Experts::OutputsFirst)
                             : arrangement(weight, partner, shares == 2, source);
  if (!order) return {};
  // No shape shows that columns alternate, so only GPT-OSS's own tensors, with biases, are trusted.
  if (order == Experts::Interleaved && source.find(module + "_bias") == nullptr) return {};

  const bool transposed = is_bias || (order != Experts::OutputsFirst && !weight.transposed);
  const size_t stored_rows = weight.rows / weight.shape[0];
  const size_t all_outputs = transposed ? weight.cols : stored_rows;
  if (all_outputs % shares != 0) return {};
  const size_t outputs = all_outputs / shares;
  const std::string set = parent.ends_with("experts") ? parent : parent + ".experts";
  std::vector<Matrix> matrices;
  for (size_t expert = 0; expert < weight.shape[0]; ++expert) {
    for (size_t share = 0; share < shares; ++share) {
      TensorView view = TensorView::of(weight).slice_rows(expert * stored_rows, stored_rows);
      if (transposed) view = view.transpose();
      view = order == Experts::Interleaved ? view.slice_rows(share, outputs, shares)
                                           : view.slice_rows(share * outputs, outputs);
      const std::string name = fmt::format("{}.{}.{}", set, expert, fusion->modules[share]);
      matrices.push_back(
          is_bias ? Matrix{plain_layer({name + ".bias", weight.dtype, {outputs}}), view.transpose()}
                  : Matrix{plain_layer({name + ".weight", weight.dtype, {outputs, view.cols()}}),
                           view});
    }
  }
  return matrices;
}

}  // namespace

TensorView TensorView::slice_rows(size_t first, size_t count, size_t step) const {
  TensorView slice = *this;
  Axis& axis = transposed ? slice.stored_cols : slice.stored_rows;
  axis = {axis.first + first * axis.step, count, axis.step * step};
  return slice;
}

bool is_fused_bias(const Weight& weight) {
  return weight.shape.size() == 2 && weight.name.ends_with("_proj_bias") &&
         !experts_of(weight.name).empty();
}

Matrix as_tensor(const Weight& weight) {
  TensorView stored = TensorView::of(weight);
  if (weight.transposed && weight.shape.size() == 3) {  // each expert is transposed by itself
    stored.stored_rows.count /= weight.shape[0];
    stored.stored_cols.count *= weight.shape[0];
  }
  return {plain_layer(weight), weight.transposed ? stored.transpose() : stored};
}

std::vector<Matrix> as_modules(const Weight& weight, const Source& source) {
  if (weight.role.kind == Role::Kind::FusedExperts || is_fused_bias(weight))
    return split_experts(weight, source);
  Matrix matrix = as_tensor(weight);
  if (weight.shape.size() == 2 && is_conv1d(weight.module(), source.family())) {
    std::swap(matrix.layer.rows, matrix.layer.cols);
    matrix.layer.transposed = true;
    matrix.view = matrix.view.transpose();
  }
  return {matrix};
}

}  // namespace bitpress
