// Qwen3, its mixture of experts, and the text side of both in Qwen3-VL.

#include <algorithm>

#include "base/strings.h"
#include "decoder/layers.h"

namespace bitpress {
namespace {

class Qwen3 : public Architecture {
 public:
  Qwen3(Config& config, std::string_view model_type) {
    const bool has_experts = contains(model_type, "_moe");
    const bool has_vision = contains(model_type, "_vl");
    read_sizes(config, *this);
    attention_ = SelfAttention(
        config, hidden, {.head_size = has_experts ? std::nullopt : std::optional<size_t>(128)});
    attention_.head_norm = norm;
    mlp_ = {config.size("intermediate_size"), read_activation(config, "hidden_act", "silu")};
    rope_ = Rope(config, attention_.head_size, {.theta = has_vision ? 5e5 : 1e4});
    windows_ = read_qwen_windows(config, blocks, has_experts ? 0 : 28);
    is_mixture_.resize(blocks);
    if (!has_experts) return;

    mixture_ = Mixture(config, mlp_.activation, has_vision);
    const size_t step = config.size("decoder_sparse_step", 1);
    const std::vector<size_t> dense = config.wholes("mlp_only_layers");
    for (size_t i = 0; i < blocks; ++i)
      is_mixture_[i] = (i + 1) % step == 0 && std::count(dense.begin(), dense.end(), i) == 0;
  }

  Var block(Pass& pass, size_t index, const Var& x) const override {
    return residual_block(
        pass, x, norm, [&](const Var& in) { return attention_(pass, in, &rope_, windows_[index]); },
        [&](const Var& in) { return is_mixture_[index] ? mixture_(pass, in) : mlp_(pass, in); });
  }

 private:
  SelfAttention attention_;
  GatedMlp mlp_;
  Mixture mixture_;
  Rope rope_;
  std::vector<size_t> windows_;
  std::vector<bool> is_mixture_;
};

}  // namespace

std::unique_ptr<Architecture> make_qwen3(Config& config, std::string_view model_type) {
  return std::make_unique<Qwen3>(config, model_type);
}

}  // namespace bitpress
