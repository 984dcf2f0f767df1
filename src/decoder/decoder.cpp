#include "decoder/decoder.h"

namespace bitpress {

Var run_norm(Pass& pass, const DecoderOptions& decoder, const std::string& module, const Var& x,
             size_t width) {
  if (module.empty()) return x;
  return pass.norm(module, x, {decoder.epsilon, decoder.layer_norm}, decoder.norm_offset, width);
}

Var run_decoder_block(Pass& pass, const DecoderOptions& decoder, size_t index, const Var& x) {
  const BlockOptions& block = decoder.layers[index];
  const DecoderStyle::Norms& norms = decoder.norms;
  const Var mixed = pass.attention_half([&] {
    const Var input = run_norm(pass, decoder, norms.before_attention, x);
    const Var residual = norms.after_attention.empty() ? x : Var();
    const Var output = block.delta_net
                           ? run_delta_net(pass, decoder, *block.delta_net, input, residual)
                           : run_attention(pass, decoder, block.attention, input, residual);
    return pass.ops.add(x, run_norm(pass, decoder, norms.after_attention, output));
  });
  const Var input = run_norm(pass, decoder, norms.before_mlp, mixed);
  const Var output = block.mixture ? run_mixture(pass, decoder, *block.mixture, input)
                                   : run_mlp(pass, decoder, "mlp", block.mlp_width, input,
                                             norms.after_mlp.empty() ? mixed : Var());
  return pass.ops.add(mixed, run_norm(pass, decoder, norms.after_mlp, output));
}

}  // namespace bitpress
