// The half of a block that takes each token by itself.

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <numeric>

#include "decoder/decoder.h"

namespace bitpress {
namespace {

// Leaves the indexes of the `count` greatest first.
void rank(std::span<const float> scores, size_t count, std::vector<size_t>& order) {
  order.resize(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + count, order.end(),
                    [&](size_t a, size_t b) { return scores[a] > scores[b]; });
}

// Takes the experts outside the best groups out of the running.
void keep_best_groups(const MixtureOptions& options, std::span<float> scores) {
  const size_t size = scores.size() / options.groups;
  const size_t counted = std::min(options.best_of_group, size);
  std::vector<float> sums(options.groups);
  std::vector<size_t> order;
  for (size_t g = 0; g < options.groups; ++g) {
    rank(scores.subspan(g * size, size), counted, order);
    for (size_t i = 0; i < counted; ++i) sums[g] += scores[g * size + order[i]];
  }
  rank(sums, options.chosen_groups, order);
  for (size_t i = options.chosen_groups; i < options.groups; ++i)
    std::ranges::fill(scores.subspan(order[i] * size, size), -INFINITY);
}

struct Routing {
  std::vector<std::vector<int32_t>> tokens_of;  // each expert
  Var shares;                                   // [tokens, experts]
};

Routing route(Pass& pass, const DecoderStyle::Mixture& style, const MixtureOptions& options,
              const MixtureNames& names, const Var& logits) {
  Ops& ops = pass.ops;
  const size_t experts = options.experts;
  Routing routing{
      std::vector<std::vector<int32_t>>(experts),
      options.sigmoid ? ops.activate(Activation::logistic(), logits) : ops.softmax(logits)};
  // Logits tell apart scores that have all rounded to 0 or 1.
  const bool needs_scores = style.choice_bias || options.groups > 1;
  const Tensor liking = ops.device().copy_of((needs_scores ? routing.shares : logits).value());
  if (style.choice_bias)
    ops.device().add_to(liking,
                        pass.weights.vector(names.choice_bias, experts).repeated(liking.rows));
  std::vector<float> scores = ops.device().to_host(liking);
  std::vector<float> is_chosen(scores.size());
  std::vector<size_t> order;
  // Without data, a check visits all experts, and a count of costs takes them in turn.
  const size_t taken = &ops.device() == &shape_device() ? experts : options.chosen;
  for (size_t token = 0; token < liking.rows; ++token) {
    if (ops.device().computes()) {
      const std::span<float> own = std::span(scores).subspan(token * experts, experts);
      if (options.groups > 1) keep_best_groups(options, own);
      rank(own, taken, order);
    } else {
      order.clear();
      for (size_t i = 0; i < taken; ++i) order.push_back((token * taken + i) % experts);
    }
    for (size_t i = 0; i < taken; ++i) {
      routing.tokens_of[order[i]].push_back(static_cast<int32_t>(token));
      is_chosen[token * experts + order[i]] = 1;
    }
  }
  if (options.renormalize) {
    const Var kept = ops.multiply(routing.shares, ops.device().from_host(is_chosen, experts));
    const Var totals = ops.linear(kept, ops.device().filled(1, experts, 1));
    routing.shares = ops.scale_rows(kept, ops.apply({Curve::Kind::Reciprocal}, totals));
  }
  if (style.beside_mlp)
    routing.shares =
        ops.multiply(routing.shares, pass.weights.vector("router.per_expert_scale", experts));
  routing.shares = ops.scale(routing.shares, options.scale);
  return routing;
}

Var run_shared_expert(Pass& pass, const DecoderOptions& decoder, size_t width, const Var& x) {
  const std::string& gate_name = decoder.mixture.shared_gate;
  const Var gate = gate_name.empty()
                       ? Var()
                       : pass.ops.activate(Activation::logistic(), pass.linear(gate_name, x, 1));
  DecoderStyle::Mlp names = decoder.mlp;
  names.module = decoder.mixture.shared;
  const Var output = run_mlp(pass, decoder, names, width, x);
  return gate ? pass.ops.scale_rows(output, gate) : output;
}

}  // namespace

Var activate(Ops& ops, const DecoderOptions& decoder, const Var& gate, const Var& up) {
  if (const float limit = decoder.swiglu_limit; limit != 0) {
    return ops.activate({decoder.swiglu_alpha}, ops.apply(Curve::clamp(-INFINITY, limit), gate),
                        ops.apply(Curve::clamp(-limit, limit, 1), up));
  }
  if (decoder.activation == ActivationKind::Gelu) return ops.apply({Curve::Kind::Gelu}, up);
  if (decoder.activation == ActivationKind::SquaredRelu)
    return ops.apply({Curve::Kind::SquaredRelu}, up);
  const Activation f =
      decoder.activation == ActivationKind::Silu ? Activation::silu() : Activation::gelu_tanh();
  return gate ? ops.activate(f, gate, up) : ops.activate(f, up);
}

Var run_mlp(Pass& pass, const DecoderOptions& decoder, const DecoderStyle::Mlp& names, size_t width,
            const Var& x, const Var& residual) {
  const std::string parent = names.module + ".";
  const Var activated = pass.remembered(parent + names.down, [&] {
    Var gate = names.gate.empty() ? Var() : pass.linear(parent + names.gate, x, width);
    Var up = pass.linear(parent + names.up, x, names.fused ? 2 * width : width);
    if (names.fused) {
      gate = pass.ops.columns(up, 0, width);
      up = pass.ops.columns(up, width, width);
    }
    return activate(pass.ops, decoder, gate, up);
  });
  return pass.linear(parent + names.down, activated, x.cols(), residual);
}

Var run_mixture(Pass& pass, const DecoderOptions& decoder, const MixtureOptions& options,
                const Var& routed, const Var& x) {
  Ops& ops = pass.ops;
  const Var shared =
      options.shared_width > 0 ? run_shared_expert(pass, decoder, options.shared_width, x) : Var();
  const MixtureNames names =
      find_mixture_names([&](const std::string& name) { return pass.weights.has(name); });
  const Var logits = pass.linear(names.router, routed, options.experts);
  if (pass.is_stopped) return x;
  const Routing routing = route(pass, decoder.mixture, options, names, logits);

  std::vector<Ops::Share> outputs;
  DecoderStyle::Mlp expert = names.experts;
  for (size_t e = pass.first_expert;
       e < std::min(options.experts, pass.end_expert) && !pass.is_stopped; ++e) {
    if (routing.tokens_of[e].empty()) continue;
    const Indexes tokens = ops.device().from_host(routing.tokens_of[e]);
    const Var shares = ops.gather(ops.columns(routing.shares, e, 1), tokens);
    const bool before = decoder.mixture.weighs_inputs;
    const Var input = ops.gather(x, tokens);
    expert.module = fmt::format("{}.{}", names.experts.module, e);
    const Var output = run_mlp(pass, decoder, expert, options.width,
                               before ? ops.scale_rows(input, shares) : input);
    outputs.push_back({before ? output : ops.scale_rows(output, shares), tokens});
  }
  const Var sum = ops.scatter(outputs, x.rows(), x.cols());
  return shared ? ops.add(sum, shared) : sum;
}

}  // namespace bitpress
