// The gated delta net, which some blocks have in place of attention.

#include <cmath>

#include "decoder/decoder.h"

namespace bitpress {
namespace {

struct Projections {
  Var qkv, z, a, b;
};

// Qwen3-Next's two layers give all that belongs to a key head together.
Projections project_fused(Pass& pass, const DeltaNetOptions& net, const Var& x) {
  Ops& ops = pass.ops;
  const size_t group = net.value_heads / net.key_heads;
  const size_t values = group * net.value_size;
  const size_t width = 2 * net.key_size + 2 * values;
  const Var qkvz =
      ops.reshape(pass.linear("linear_attn.in_proj_qkvz", x, net.key_heads * width), width);
  const Var ba =
      ops.reshape(pass.linear("linear_attn.in_proj_ba", x, 2 * net.value_heads), 2 * group);
  const auto part = [&](const Var& all, size_t first, size_t count) {
    return ops.reshape(ops.columns(all, first, count), net.key_heads * count);
  };
  return {ops.join({part(qkvz, 0, net.key_size), part(qkvz, net.key_size, net.key_size),
                    part(qkvz, 2 * net.key_size, values)}),
          part(qkvz, width - values, values), part(ba, group, group), part(ba, 0, group)};
}

}  // namespace

Var run_delta_net(Pass& pass, const DecoderOptions& decoder, const DeltaNetOptions& options,
                  const Var& x, const Var& residual) {
  Ops& ops = pass.ops;
  const auto [key_heads, key_size, value_heads, value_size, taps] = options;
  const size_t keys = key_heads * key_size;
  const size_t values = value_heads * value_size;
  const auto [projected, z, a, b] =
      decoder.attention.fused_delta_net
          ? project_fused(pass, options, x)
          : Projections{pass.linear("linear_attn.in_proj_qkv", x, 2 * keys + values),
                        pass.linear("linear_attn.in_proj_z", x, values),
                        pass.linear("linear_attn.in_proj_a", x, value_heads),
                        pass.linear("linear_attn.in_proj_b", x, value_heads)};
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
