// The half of a block that takes each token by itself.

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <numeric>

#include "decoder/decoder.h"

namespace bitpress {

Var run_mlp(Pass& pass, const DecoderOptions& decoder, const std::string& module, size_t width,
            const Var& x, const Var& residual) {
  const DecoderStyle::Mlp& names = decoder.mlp;
  const Activation f =
      decoder.activation == ActivationKind::Silu ? Activation::silu() : Activation::gelu_tanh();
  const Var gate = names.gate.empty() ? Var() : pass.linear(module + "." + names.gate, x, width);
  const Var up = pass.linear(module + "." + names.up, x, width);
  const Var hidden = gate ? pass.ops.activate(f, gate, up) : pass.ops.activate(f, up);
  return pass.linear(module + "." + names.down, hidden, x.cols(), residual);
}

Var run_mixture(Pass& pass, const DecoderOptions& decoder, const MixtureOptions& options,
                const Var& x) {
  Ops& ops = pass.ops;
  const size_t experts = options.experts;
  Var shared;
  if (options.shared_width > 0) {
    const Var gate =
        ops.activate(Activation::logistic(), pass.linear("mlp.shared_expert_gate", x, 1));
    shared =
        ops.scale_rows(run_mlp(pass, decoder, "mlp.shared_expert", options.shared_width, x), gate);
  }

  Var scores = pass.linear("mlp.gate", x, experts);
  if (pass.is_stopped) return x;
  const std::vector<float> liked = ops.device().to_host(scores.value());
  std::vector<float> mask(liked.size(), -INFINITY);
  std::vector<std::vector<int32_t>> tokens_of(experts);
  std::vector<size_t> ranking(experts);
  const size_t taken = ops.device().computes() ? options.chosen : experts;  // a check visits all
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
  if (options.renormalize) scores = ops.add(scores, ops.device().from_host(mask, experts));
  const Var shares = ops.softmax(scores);

  std::vector<Ops::Share> outputs;
  for (size_t e = 0; e < experts; ++e) {
    if (tokens_of[e].empty()) continue;
    const Indexes tokens = ops.device().from_host(tokens_of[e]);
    const Var output = run_mlp(pass, decoder, fmt::format("mlp.experts.{}", e), options.width,
                               ops.gather(x, tokens));
    outputs.push_back(
        {ops.scale_rows(output, ops.gather(ops.columns(shares, e, 1), tokens)), tokens});
  }
  const Var routed = ops.scatter(outputs, x.rows(), x.cols());
  return shared ? ops.add(routed, shared) : routed;
}

}  // namespace bitpress
