// The half of a block that mixes tokens.

#include <cmath>

#include "decoder/decoder.h"

namespace bitpress {

Var run_attention(Pass& pass, const DecoderOptions& decoder, const AttentionOptions& options,
                  const Var& x, const Var& residual) {
  Ops& ops = pass.ops;
  const DecoderStyle::Attention& style = decoder.attention;
  const std::string parent = style.module + ".";
  const size_t size = options.head_size;
  const size_t queries = options.heads * size;
  const size_t keys = options.key_heads * size;
  Var q, k, v, gate;
  if (style.qkv.empty()) {
    q = pass.linear(parent + "q_proj", x, options.gated ? 2 * queries : queries);
    k = pass.linear(parent + "k_proj", x, keys);
    v = pass.linear(parent + "v_proj", x, keys);
  } else {
    const Var qkv = pass.linear(parent + style.qkv, x, queries + 2 * keys);
    q = ops.columns(qkv, 0, queries);
    k = ops.columns(qkv, queries, keys);
    v = ops.columns(qkv, queries + keys, keys);
  }
  if (options.gated) {
    const Var by_head = ops.reshape(q, 2 * size);
    q = ops.reshape(ops.columns(by_head, 0, size), queries);
    gate = ops.reshape(ops.columns(by_head, size, size), queries);
  }
  if (style.head_norms) {
    q = run_norm(pass, decoder, parent + "q_norm", q, size);
    k = run_norm(pass, decoder, parent + "k_norm", k, size);
  }
  if (options.rope) {
    const std::span<const float> angles = options.rope->table(pass.batch.start, pass.batch.length);
    if (!angles.empty()) {
      const Tensor table = ops.device().from_host(angles, angles.size() / pass.batch.length);
      q = ops.rotate(q, table, size);
      k = ops.rotate(k, table, size);
    }
  }
  Var mixed = pass.attend(style.module, q, k, v,
                          {.head_size = size, .window = options.window, .scale = options.scale});
  if (gate) mixed = ops.activate(Activation::logistic(), gate, mixed);
  return pass.linear(parent + style.out, mixed, x.cols(), residual);
}

Var run_delta_net(Pass& pass, const DecoderOptions& decoder, const DeltaNetOptions& options,
                  const Var& x, const Var& residual) {
  Ops& ops = pass.ops;
  const auto [key_heads, key_size, value_heads, value_size, taps] = options;
  const size_t keys = key_heads * key_size;
  const size_t values = value_heads * value_size;
  const Var projected = pass.linear("linear_attn.in_proj_qkv", x, 2 * keys + values);
  const Var z = pass.linear("linear_attn.in_proj_z", x, values);
  const Var a = pass.linear("linear_attn.in_proj_a", x, value_heads);
  const Var b = pass.linear("linear_attn.in_proj_b", x, value_heads);
  const Var qkv =
      ops.activate(Activation::silu(), pass.convolve("linear_attn.conv1d", projected, taps));

  const auto size = static_cast<float>(key_size);
  const auto heads_of_length = [&](size_t first, float length) {
    const Tensor gains = ops.device().filled(1, options.key_size, length / std::sqrt(size));
    return ops.normalize(ops.columns(qkv, first, keys), gains, {}, {1e-6F / size});
  };
  const Var read = ops.delta_rule({heads_of_length(0, 1 / std::sqrt(size)),
                                   heads_of_length(keys, 1), ops.columns(qkv, 2 * keys, values), a,
                                   b, pass.weights.vector("linear_attn.A_log", value_heads),
                                   pass.weights.vector("linear_attn.dt_bias", value_heads),
                                   pass.delta_memory(value_heads * key_size, value_size),
                                   pass.batch.length, key_heads});
  const Var normed = pass.norm("linear_attn.norm", read, {decoder.epsilon}, 0, value_size);
  return pass.linear("linear_attn.out_proj", ops.activate(Activation::silu(), z, normed), x.cols(),
                     residual);
}

}  // namespace bitpress
