// The text side of Qwen3.5: gated delta nets, with gated attention in every few blocks.

#include <cmath>

#include "base/strings.h"
#include "decoder/layers.h"

namespace bitpress {
namespace {

struct GatedDeltaNet {
  size_t key_heads, key_size;
  size_t value_heads, value_size;
  size_t taps;
  NormKind norm;

  // Each head gets the length `length`.
  Var unit_heads(Ops& ops, const Var& x, float length) const {
    const auto size = static_cast<float>(key_size);
    return ops.normalize(x, ops.device().filled(1, key_size, length / std::sqrt(size)), {},
                         {1e-6F / size});
  }

  Var operator()(Pass& pass, const Var& x) const {
    Ops& ops = pass.ops;
    const size_t keys = key_heads * key_size;
    const size_t values = value_heads * value_size;
    const Var projected = pass.linear("linear_attn.in_proj_qkv", x, 2 * keys + values);
    const Var z = pass.linear("linear_attn.in_proj_z", x, values);
    const Var a = pass.linear("linear_attn.in_proj_a", x, value_heads);
    const Var b = pass.linear("linear_attn.in_proj_b", x, value_heads);
    const Var qkv =
        ops.activate(Activation::silu(), pass.convolve("linear_attn.conv1d", projected, taps));
    const Var read = ops.delta_rule(
        {unit_heads(ops, ops.columns(qkv, 0, keys), 1 / std::sqrt(static_cast<float>(key_size))),
         unit_heads(ops, ops.columns(qkv, keys, keys), 1), ops.columns(qkv, 2 * keys, values), a, b,
         pass.weights.vector("linear_attn.A_log", value_heads),
         pass.weights.vector("linear_attn.dt_bias", value_heads),
         pass.delta_memory(value_heads * key_size, value_size), pass.batch.length, key_heads});
    const Var gated = ops.activate(Activation::silu(), z,
                                   pass.norm("linear_attn.norm", read, {norm}, value_size));
    return pass.linear("linear_attn.out_proj", gated, x.cols(), pass.residual);
  }
};

class Qwen3_5 : public Architecture {
 public:
  Qwen3_5(Config& config, bool has_experts) {
    read_sizes(config, *this);
    norm.offset = 1;
    attention_ = SelfAttention(config, hidden, {.head_size = 256});
    attention_.head_norm = norm;
    attention_.gated = config.flag("attn_output_gate", true);
    rope_ = Rope(config, attention_.head_size, {.share = 0.25});
    delta_net_ = {
        config.size("linear_num_key_heads", 16),   config.size("linear_key_head_dim", 128),
        config.size("linear_num_value_heads", 32), config.size("linear_value_head_dim", 128),
        config.size("linear_conv_kernel_dim", 4),  norm.kind};
    if (delta_net_.value_heads % delta_net_.key_heads != 0)
      config.refuse("linear_num_key_heads", "it must divide linear_num_value_heads");
    const size_t interval = config.size("full_attention_interval", 4);
    is_linear_ = read_layer_types(config, blocks, "linear_attention",
                                  [&](size_t i) { return (i + 1) % interval != 0; });
    mlp_ = {config.size(has_experts ? "shared_expert_intermediate_size" : "intermediate_size"),
            read_activation(config, "hidden_act", "silu")};
    if (has_experts) mixture_.emplace(config, mlp_.activation, true);
  }

  Var block(Pass& pass, size_t index, const Var& x) const override {
    return residual_block(
        pass, x, norm,
        [&](const Var& in) {
          return is_linear_[index] ? delta_net_(pass, in) : attention_(pass, in, &rope_);
        },
        [&](const Var& in) { return mixture_ ? experts(pass, in) : mlp_(pass, in); });
  }

 private:
  Var experts(Pass& pass, const Var& x) const {
    Ops& ops = pass.ops;
    const Var gate =
        ops.activate(Activation::logistic(), pass.linear("mlp.shared_expert_gate", x, 1));
    const Var shared = ops.scale_rows(mlp_(pass, x, "mlp.shared_expert"), gate);
    return ops.add((*mixture_)(pass, x), shared);
  }

  SelfAttention attention_;
  GatedDeltaNet delta_net_{};
  GatedMlp mlp_;  // or the shared expert
  std::optional<Mixture> mixture_;
  Rope rope_;
  std::vector<bool> is_linear_;
};

}  // namespace

std::unique_ptr<Architecture> make_qwen3_5(Config& config, std::string_view model_type) {
  return std::make_unique<Qwen3_5>(config, contains(model_type, "_moe"));
}

}  // namespace bitpress
