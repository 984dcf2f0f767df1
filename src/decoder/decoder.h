#pragma once

#include "decoder/pass.h"
#include "families/decoder_options.h"

namespace bitpress {

// The one decoder that runs every family, as its options say.

// `state` and the result are `state_width` wide.
Var run_decoder_block(Pass& pass, const DecoderOptions& decoder, size_t index, const Var& state);

// A state's first columns.
Var residual_stream(Ops& ops, const DecoderOptions& decoder, const Var& state);

// One of the decoder's norms, of each run of `width` columns; 0 is the whole row.
Var run_norm(Pass& pass, const DecoderOptions& decoder, const std::string& module, const Var& x,
             size_t width = 0);

// The parts of a block. `residual` is what the output will be added to as it is, if anything.

// `shared` holds keys and values side by side: those that it reuses, or afterwards that it stores.
Var run_attention(Pass& pass, const DecoderOptions& decoder, const AttentionOptions& options,
                  const Var& x, const Var& residual, Var& shared);
Var run_delta_net(Pass& pass, const DecoderOptions& decoder, const DeltaNetOptions& options,
                  const Var& x, const Var& residual);
Var run_mlp(Pass& pass, const DecoderOptions& decoder, const DecoderStyle::Mlp& names, size_t width,
            const Var& x, const Var& residual = {});
// The router reads `routed`, and the experts `x`.
Var run_mixture(Pass& pass, const DecoderOptions& decoder, const MixtureOptions& options,
                const Var& routed, const Var& x);

// f(gate) up, or without a gate f(up).
Var activate(Ops& ops, const DecoderOptions& decoder, const Var& gate, const Var& up);

}  // namespace bitpress
