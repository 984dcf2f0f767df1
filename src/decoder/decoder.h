#pragma once

#include "decoder/pass.h"
#include "families/decoder_options.h"

namespace bitpress {

// The one decoder that runs every family, as its options say.

Var run_decoder_block(Pass& pass, const DecoderOptions& decoder, size_t index, const Var& x);

// One of the decoder's norms, of each run of `width` columns; 0 is the whole row.
Var run_norm(Pass& pass, const DecoderOptions& decoder, const std::string& module, const Var& x,
             size_t width = 0);

// The parts of a block. `residual` is what the output will be added to as it is, if anything.
Var run_attention(Pass& pass, const DecoderOptions& decoder, const AttentionOptions& options,
                  const Var& x, const Var& residual);
Var run_delta_net(Pass& pass, const DecoderOptions& decoder, const DeltaNetOptions& options,
                  const Var& x, const Var& residual);
Var run_mlp(Pass& pass, const DecoderOptions& decoder, const std::string& module, size_t width,
            const Var& x, const Var& residual = {});
Var run_mixture(Pass& pass, const DecoderOptions& decoder, const MixtureOptions& options,
                const Var& x);

}  // namespace bitpress
