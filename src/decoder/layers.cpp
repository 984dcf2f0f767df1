#include "decoder/layers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace bitpress {

void read_sizes(Config& config, Architecture& architecture) {
  architecture.blocks = config.size("num_hidden_layers");
  architecture.hidden = config.size("hidden_size");
  architecture.longest_context = config.tokens("max_position_embeddings", 1 << 17, 2);
  architecture.norm.kind.epsilon = static_cast<float>(config.number("rms_norm_eps", 1e-6));
}

Activation read_activation(Config& config, std::string_view key, std::string_view otherwise) {
  const std::string name = config.word(key, otherwise);
  if (name == "silu" || name == "swish") return Activation::silu();
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") return Activation::gelu_tanh();
  config.refuse(key, "bitpress knows silu, gelu_new and gelu_pytorch_tanh");
}

std::vector<bool> read_layer_types(Config& config, size_t blocks, std::string_view special,
                                   const std::function<bool(size_t block)>& rule) {
  const std::vector<std::string> types = config.words("layer_types");
  if (!types.empty() && types.size() < blocks)
    config.refuse("layer_types", "the list is too short");
  std::vector<bool> is_special(blocks);
  for (size_t i = 0; i < blocks; ++i) {
    is_special[i] = types.empty() ? rule(i) : types[i] == special;
    if (!types.empty() && !is_special[i] && types[i] != "full_attention") {
      config.refuse("layer_types", fmt::format("this family has no {}", types[i]));
    }
  }
  return is_special;
}

std::vector<size_t> read_qwen_windows(Config& config, size_t blocks, size_t first_sliding) {
  const size_t size = config.tokens("sliding_window", 4096);
  const bool slides = config.flag("use_sliding_window", false) && !config.is_null("sliding_window");
  if (first_sliding != 0) first_sliding = config.whole("max_window_layers").value_or(first_sliding);
  std::vector<size_t> windows;
  for (const bool sliding : read_layer_types(config, blocks, "sliding_attention",
                                             [&](size_t i) { return i >= first_sliding; })) {
    windows.push_back(slides && sliding ? size : SIZE_MAX);
  }
  return windows;
}

SelfAttention::SelfAttention(Config& config, size_t hidden, const Defaults& defaults)
    : heads(config.size("num_attention_heads", defaults.heads)),
      key_heads(config.size("num_key_value_heads", defaults.key_heads.value_or(heads))),
      head_size(config.size("head_dim", defaults.head_size.value_or(hidden / heads))),
      scale(1 / std::sqrt(static_cast<float>(head_size))) {
  if (heads % key_heads != 0)
    config.refuse("num_key_value_heads", "it must divide num_attention_heads");
  if (head_size % 2 != 0) config.refuse("head_dim", "it must be even");
}

Var SelfAttention::operator()(Pass& pass, const Var& x, const Rope* rope, size_t window) const {
  Ops& ops = pass.ops;
  const size_t width = heads * head_size;
  Var q = pass.linear("self_attn.q_proj", x, gated ? 2 * width : width);
  Var k = pass.linear("self_attn.k_proj", x, key_heads * head_size);
  const Var v = pass.linear("self_attn.v_proj", x, key_heads * head_size);
  Var gate;
  if (gated) {
    const Var by_head = ops.reshape(q, 2 * head_size);
    q = ops.reshape(ops.columns(by_head, 0, head_size), width);
    gate = ops.reshape(ops.columns(by_head, head_size, head_size), width);
  }
  if (head_norm) {
    q = pass.norm("self_attn.q_norm", q, *head_norm, head_size);
    k = pass.norm("self_attn.k_norm", k, *head_norm, head_size);
  }
  if (rope != nullptr) {
    const Tensor table = rope->table(ops.device(), pass.batch.start, pass.batch.length);
    q = ops.rotate(q, table, head_size);
    k = ops.rotate(k, table, head_size);
  }
  Var mixed =
      pass.attend("self_attn", q, k, v, {.head_size = head_size, .window = window, .scale = scale});
  if (gated) mixed = ops.activate(Activation::logistic(), gate, mixed);
  return pass.linear("self_attn.o_proj", mixed, x.cols(), pass.residual);
}

Var GatedMlp::operator()(Pass& pass, const Var& x, const std::string& module) const {
  const Var gate = pass.linear(module + ".gate_proj", x, width);
  const Var up = pass.linear(module + ".up_proj", x, width);
  return pass.linear(module + ".down_proj", pass.ops.activate(activation, gate, up), x.cols(),
                     module == "mlp" ? pass.residual : Var());
}

Mixture::Mixture(Config& config, Activation activation, bool renormalize)
    : experts(config.size("num_experts", config.whole("num_local_experts"))),
      chosen(config.size("num_experts_per_tok")),
      renormalize(config.flag("norm_topk_prob", renormalize)),
      expert{config.size("moe_intermediate_size"), activation} {
  if (chosen > experts) config.refuse("num_experts_per_tok", "there are fewer experts");
}

Var Mixture::operator()(Pass& pass, const Var& x) const {
  Ops& ops = pass.ops;
  Device& device = ops.device();
  Var scores = pass.linear("mlp.gate", x, experts);

  const std::vector<float> liked = device.to_host(scores.value());
  std::vector<float> mask(liked.size(), -INFINITY);
  std::vector<std::vector<int32_t>> tokens_of(experts);
  std::vector<size_t> ranking(experts);
  const size_t taken = device.computes() ? chosen : experts;  // a check visits them all
  for (size_t token = 0; token < x.rows(); ++token) {
    const float* score = &liked[token * experts];
    std::iota(ranking.begin(), ranking.end(), 0);
    std::partial_sort(ranking.begin(), ranking.begin() + taken, ranking.end(),
                      [score](size_t a, size_t b) { return score[a] > score[b]; });
    for (size_t i = 0; i < taken; ++i) {
      tokens_of[ranking[i]].push_back(static_cast<int32_t>(token));
      mask[token * experts + ranking[i]] = 0;
    }
  }
  if (renormalize) scores = ops.add(scores, device.from_host(mask, experts));
  const Var shares = ops.softmax(scores);

  std::vector<Ops::Share> outputs;
  for (size_t e = 0; e < experts; ++e) {
    if (tokens_of[e].empty()) continue;
    const Indexes tokens = device.from_host(tokens_of[e]);
    const Var output = expert(pass, ops.gather(x, tokens), fmt::format("mlp.experts.{}", e));
    outputs.push_back(
        {ops.scale_rows(output, ops.gather(ops.columns(shares, e, 1), tokens)), tokens});
  }
  return ops.scatter(outputs, x.rows(), x.cols());
}

Var residual_block(Pass& pass, const Var& x, NormStyle norm,
                   const std::function<Var(const Var&)>& mixer,
                   const std::function<Var(const Var&)>& mlp) {
  pass.residual = x;
  const Var mixed = pass.first_half(
      [&] { return pass.ops.add(x, mixer(pass.norm("input_layernorm", x, norm))); });
  pass.residual = mixed;
  return pass.ops.add(mixed, mlp(pass.norm("post_attention_layernorm", mixed, norm)));
}

}  // namespace bitpress
