#include "decoder/decoder.h"

#include <cmath>

namespace bitpress {
namespace {

// The state with other values from column `first` on.
Var with_columns(Ops& ops, const Var& state, size_t first, const Var& values) {
  const size_t end = first + values.cols();
  if (values.cols() == state.cols()) return values;
  std::vector<Var> parts{values};
  if (first > 0) parts.insert(parts.begin(), ops.columns(state, 0, first));
  if (end < state.cols()) parts.push_back(ops.columns(state, end, state.cols() - end));
  return ops.join(parts);
}

Var attention_half(Pass& pass, const DecoderOptions& decoder, const BlockOptions& block,
                   Var state) {
  using enum AttentionOptions::Sharing;
  Ops& ops = pass.ops;
  const AttentionOptions& attention = block.attention;
  const Var x = residual_stream(ops, decoder, state);
  const Var input = run_norm(pass, decoder, decoder.norms.before_attention, x);
  const Var residual =
      decoder.norms.after_attention.empty() && decoder.residual_scale == 1 ? x : Var();
  Var shared;
  if (attention.sharing == Reuses)
    shared = ops.columns(state, attention.shared_at, 2 * attention.key_heads * attention.head_size);
  const Var output = block.delta_net
                         ? run_delta_net(pass, decoder, *block.delta_net, input, residual)
                         : run_attention(pass, decoder, attention, input, residual, shared);
  if (attention.sharing == Stores) state = with_columns(ops, state, attention.shared_at, shared);
  const Var added = run_norm(pass, decoder, decoder.norms.after_attention, output);
  return with_columns(ops, state, 0, ops.add(x, added, decoder.residual_scale));
}

// Gemma 4's experts, beside the MLP that gave `dense`.
Var add_experts(Pass& pass, const DecoderOptions& decoder, const MixtureOptions& mixture,
                const Var& x, const Var& dense) {
  Ops& ops = pass.ops;
  const Var routed =
      ops.normalize(x, pass.weights.vector("router.scale", x.cols()), {}, {decoder.epsilon});
  const Var sparse = run_mixture(pass, decoder, mixture,
                                 ops.scale(routed, 1 / std::sqrt(static_cast<float>(x.cols()))),
                                 run_norm(pass, decoder, "pre_feedforward_layernorm_2", x));
  return ops.add(run_norm(pass, decoder, "post_feedforward_layernorm_1", dense),
                 run_norm(pass, decoder, "post_feedforward_layernorm_2", sparse));
}

Var add_layer_input(Pass& pass, const DecoderOptions& decoder, const Var& x) {
  const Var gate = pass.linear("per_layer_input_gate", x, decoder.layer_input_size);
  const Var output = pass.linear("per_layer_projection",
                                 activate(pass.ops, decoder, gate, pass.layer_input), x.cols());
  return pass.ops.add(x, run_norm(pass, decoder, "post_per_layer_input_norm", output));
}

}  // namespace

Var residual_stream(Ops& ops, const DecoderOptions& decoder, const Var& state) {
  return state.cols() == decoder.hidden ? state : ops.columns(state, 0, decoder.hidden);
}

Var run_norm(Pass& pass, const DecoderOptions& decoder, const std::string& module, const Var& x,
             size_t width) {
  using enum DecoderStyle::Norm;
  if (module.empty()) return x;
  const NormKind kind{decoder.epsilon, decoder.norm != Rms};
  if (decoder.norm == LayerWithoutWeights) return pass.bare_norm(x, kind, width);
  return pass.norm(module, x, kind, decoder.norm_offset, width, decoder.norm == Layer);
}

Var run_decoder_block(Pass& pass, const DecoderOptions& decoder, size_t index, const Var& state) {
  Ops& ops = pass.ops;
  const BlockOptions& block = decoder.layers[index];
  const DecoderStyle::Norms& norms = decoder.norms;
  const Var mixed = pass.remembered(Pass::kAfterAttention,
                                    [&] { return attention_half(pass, decoder, block, state); });
  Var x = residual_stream(ops, decoder, mixed);
  const Var input = decoder.parallel ? run_norm(pass, decoder, norms.before_attention, state)
                                     : run_norm(pass, decoder, norms.before_mlp, x);
  const Var residual = norms.after_mlp.empty() && decoder.residual_scale == 1 ? x : Var();
  Var output = block.mlp_width > 0
                   ? run_mlp(pass, decoder, decoder.mlp, block.mlp_width, input, residual)
                   : run_mixture(pass, decoder, *block.mixture, input, input);
  if (block.mlp_width > 0 && block.mixture)
    output = add_experts(pass, decoder, *block.mixture, x, output);
  x = ops.add(x, run_norm(pass, decoder, norms.after_mlp, output), decoder.residual_scale);
  if (decoder.layer_input_size > 0) x = add_layer_input(pass, decoder, x);
  if (decoder.layer_scalars) x = ops.multiply(x, pass.weights.vector("layer_scalar", 1));
  return with_columns(ops, mixed, 0, x);
}

}  // namespace bitpress
