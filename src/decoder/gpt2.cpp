// GPT-2: learned positions, LayerNorm, and one layer for queries, keys and values.

#include <cmath>

#include "decoder/layers.h"

namespace bitpress {
namespace {

class Gpt2 : public Architecture {
 public:
  explicit Gpt2(Config& config) {
    blocks = config.size("n_layer", 12);
    hidden = config.size("n_embd", 768);
    longest_context = config.tokens("n_positions", 1024, 2);
    norm.kind = {static_cast<float>(config.number("layer_norm_epsilon", 1e-5)), true};
    embedding = "wte";
    position_embedding = "wpe";
    block_list = "h";
    final_norm = "ln_f";

    const size_t heads = config.size("n_head", 12);
    if (hidden % heads != 0) config.refuse("n_head", "it must divide n_embd");
    attention_.head_size = hidden / heads;
    if (config.flag("scale_attn_weights", true))
      attention_.scale = 1 / std::sqrt(static_cast<float>(attention_.head_size));
    width_ = config.size("n_inner", 4 * hidden);
    activation_ = read_activation(config, "activation_function", "gelu_new");
  }

  Var block(Pass& pass, size_t /*index*/, const Var& x) const override {
    Ops& ops = pass.ops;
    const Var mixed = pass.first_half([&] {
      const Var qkv = pass.linear("attn.c_attn", pass.norm("ln_1", x, norm), 3 * hidden);
      const auto third = [&](size_t i) { return ops.columns(qkv, i * hidden, hidden); };
      const Var attended = pass.attend("attn", third(0), third(1), third(2), attention_);
      return ops.add(x, pass.linear("attn.c_proj", attended, hidden, x));
    });
    const Var widened = pass.linear("mlp.c_fc", pass.norm("ln_2", mixed, norm), width_);
    return ops.add(mixed,
                   pass.linear("mlp.c_proj", ops.activate(activation_, widened), hidden, mixed));
  }

 private:
  Attention attention_;
  size_t width_ = 0;
  Activation activation_;
};

}  // namespace

std::unique_ptr<Architecture> make_gpt2(Config& config, std::string_view /*model_type*/) {
  return std::make_unique<Gpt2>(config);
}

}  // namespace bitpress
