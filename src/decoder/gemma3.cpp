// The text side of Gemma 3: a norm before and after each half of a block, and most blocks see only
// a window, with rotary positions of their own.

#include <cmath>

#include "decoder/layers.h"

namespace bitpress {
namespace {

class Gemma3 : public Architecture {
 public:
  explicit Gemma3(Config& config) {
    read_sizes(config, *this);
    norm.offset = 1;
    embedding_scale = std::sqrt(static_cast<float>(hidden));
    attention_ = SelfAttention(config, hidden, {8, 4, 256});
    attention_.head_norm = norm;
    attention_.scale =
        static_cast<float>(1 / std::sqrt(config.number("query_pre_attn_scalar", 256)));
    mlp_ = {config.size("intermediate_size"),
            read_activation(config, "hidden_activation", "gelu_pytorch_tanh")};
    config.has("hidden_act");  // a leftover that Gemma does not use

    const size_t size = attention_.head_size;
    global_rope_ = Rope(config, size, {.theta = 1e6}, "full_attention");
    local_rope_ = Rope(config.number("rope_local_base_freq", 1e4), size);
    if (config.section("rope_parameters").has("sliding_attention"))
      local_rope_ = Rope(config, size, {}, "sliding_attention");
    window_ = config.tokens("sliding_window", 4096);
    const size_t period =
        config.size("sliding_window_pattern", config.size("_sliding_window_pattern", 6));
    is_local_ = read_layer_types(config, blocks, "sliding_attention",
                                 [&](size_t i) { return (i + 1) % period != 0; });
  }

  Var block(Pass& pass, size_t index, const Var& x) const override {
    const Var mixed = pass.first_half([&] {
      const Var input = pass.norm("input_layernorm", x, norm);
      const Var attended = is_local_[index] ? attention_(pass, input, &local_rope_, window_)
                                            : attention_(pass, input, &global_rope_);
      return pass.ops.add(x, pass.norm("post_attention_layernorm", attended, norm));
    });
    const Var fed = mlp_(pass, pass.norm("pre_feedforward_layernorm", mixed, norm));
    return pass.ops.add(mixed, pass.norm("post_feedforward_layernorm", fed, norm));
  }

 private:
  SelfAttention attention_;
  GatedMlp mlp_;
  Rope global_rope_;
  Rope local_rope_;
  size_t window_ = 0;
  std::vector<bool> is_local_;
};

}  // namespace

std::unique_ptr<Architecture> make_gemma3(Config& config, std::string_view /*model_type*/) {
  return std::make_unique<Gemma3>(config);
}

}  // namespace bitpress
