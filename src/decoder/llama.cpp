// Llama, and the families that differ from it only in biases, windows or which blocks have rotary
// positions: Mistral, SmolLM and Qwen2.

#include "decoder/layers.h"

namespace bitpress {
namespace {

class Llama : public Architecture {
 public:
  Llama(Config& config, std::string_view model_type) {
    read_sizes(config, *this);
    attention_ = SelfAttention(config, hidden);
    mlp_ = {config.size("intermediate_size"), read_activation(config, "hidden_act", "silu")};
    rope_ = Rope(config, attention_.head_size, {.theta = model_type == "smollm3" ? 2e6 : 1e4});
    windows_.assign(blocks, SIZE_MAX);
    has_rope_.assign(blocks, 1);
    if (model_type == "qwen2") {
      windows_ = read_qwen_windows(config, blocks);
    } else {
      read_windows(config, model_type == "mistral");
    }
    if (model_type == "smollm3") read_ropeless_blocks(config);
  }

  Var block(Pass& pass, size_t index, const Var& x) const override {
    const Rope* rope = has_rope_[index] != 0 ? &rope_ : nullptr;
    return residual_block(
        pass, x, norm, [&](const Var& in) { return attention_(pass, in, rope, windows_[index]); },
        [&](const Var& in) { return mlp_(pass, in); });
  }

 private:
  void read_windows(Config& config, bool slides_by_default) {
    const std::vector<bool> sliding = read_layer_types(
        config, blocks, "sliding_attention", [&](size_t /*i*/) { return slides_by_default; });
    if (!slides_by_default && !config.flag("use_sliding_window", true))
      config.has("sliding_window");
    for (size_t i = 0; i < blocks; ++i) {
      if (sliding[i] && !config.is_null("sliding_window"))
        windows_[i] = config.tokens("sliding_window", 4096);
    }
  }

  void read_ropeless_blocks(Config& config) {
    const size_t interval = config.size("no_rope_layer_interval", 4);
    for (size_t i = 0; i < blocks; ++i) has_rope_[i] = (i + 1) % interval;
    if (config.has("no_rope_layers")) has_rope_ = config.wholes("no_rope_layers");
    if (has_rope_.size() < blocks) config.refuse("no_rope_layers", "the list is too short");
  }

  SelfAttention attention_;
  GatedMlp mlp_;
  Rope rope_;
  std::vector<size_t> windows_;
  std::vector<size_t> has_rope_;
};

}  // namespace

std::unique_ptr<Architecture> make_llama(Config& config, std::string_view model_type) {
  return std::make_unique<Llama>(config, model_type);
}

}  // namespace bitpress
