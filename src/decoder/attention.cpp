#include <cmath>

#include "decoder/decoder.h"

namespace bitpress {
namespace {

struct Heads {
  Var q, k, v;
  Var gate;  // of the outputs, if any
};

// The channels of each head from `first` on.
Var channels(Ops& ops, const Var& x, size_t head_size, size_t first, size_t count) {
  return ops.reshape(ops.columns(ops.reshape(x, head_size), first, count),
                     x.cols() / head_size * count);
}

Var rotated(Pass& pass, const AttentionOptions& options, const Var& x, size_t head_size) {
  if (!options.rope) return x;
  const std::span<const float> angles = options.rope->table(pass.batch.start, pass.batch.length);
  if (angles.empty()) return x;
  const Tensor table = pass.ops.device().from_host(angles, angles.size() / pass.batch.length);
  return pass.ops.rotate(x, table, head_size, options.rope->interleaved);
}

Heads project(Pass& pass, const DecoderStyle::Attention& style, const AttentionOptions& options,
              const Var& x) {
  Ops& ops = pass.ops;
  const std::string parent = style.module + ".";
  const size_t size = options.head_size;
  const size_t queries = options.heads * size;
  const size_t keys = options.key_heads * size;
  if (!style.qkv.empty()) {
    const Var qkv = pass.linear(parent + style.qkv, x, queries + 2 * keys);
    return {ops.columns(qkv, 0, queries), ops.columns(qkv, queries, keys),
            ops.columns(qkv, queries + keys, keys)};
  }
  Heads heads{pass.linear(parent + "q_proj", x, options.gated ? 2 * queries : queries)};
  if (options.gated)
    heads = {.q = channels(ops, heads.q, 2 * size, 0, size),
             .gate = channels(ops, heads.q, 2 * size, size, size)};
  if (options.sharing == AttentionOptions::Sharing::Reuses) return heads;
  heads.k = pass.linear(parent + "k_proj", x, keys);
  heads.v = options.keys_are_values ? heads.k : pass.linear(parent + "v_proj", x, keys);
  return heads;
}

Var clipped(Ops& ops, const AttentionOptions& options, const Var& x) {
  return options.clip == 0 ? x : ops.apply(Curve::clamp(-options.clip, options.clip), x);
}

// Queries or keys after their norm and their positions.
Var positioned(Pass& pass, const DecoderOptions& decoder, const AttentionOptions& options,
               const std::string& norm_name, Var x) {
  using enum DecoderStyle::QkNorm;
  const std::string module = decoder.attention.module + "." + norm_name;
  const size_t size = options.head_size;
  if (decoder.attention.norms_after_rope) x = rotated(pass, options, x, size);
  if (options.qk_norm == Head || options.qk_norm == Whole) {
    x = run_norm(pass, decoder, module, x, options.qk_norm == Head ? size : 0);
  } else if (options.qk_norm != None) {
    x = pass.bare_norm(x, {decoder.epsilon, decoder.norm != DecoderStyle::Norm::Rms}, size);
    if (options.qk_norm == HeadOwnGains)
      x = pass.ops.multiply(x, pass.weights.vector(module + ".weight", x.cols()));
  }
  x = clipped(pass.ops, options, x);
  return decoder.attention.norms_after_rope ? x : rotated(pass, options, x, size);
}

// Each head's parts side by side, and then zeros up to `size`.
Var joined_heads(Ops& ops, size_t heads, std::vector<Var> parts, size_t size) {
  size_t used = 0;
  for (Var& part : parts) used += (part = ops.reshape(part, part.cols() / heads)).cols();
  if (used < size) parts.emplace_back(ops.device().filled(parts[0].rows(), size - used));
  return ops.reshape(ops.join(parts), heads * size);
}

// Heads of `size`, which holds both a key and a value. A score does not depend on the channels'
// order.
Heads project_latent(Pass& pass, const std::string& parent, const AttentionOptions& options,
                     const Var& x, size_t size) {
  Ops& ops = pass.ops;
  const LatentOptions& latent = *options.latent;
  const size_t heads = options.heads;
  const size_t fixed = latent.fixed_size;
  const size_t turning = options.head_size - fixed;
  const auto expand = [&](const std::string& name, const Var& low, size_t outputs) {
    return pass.linear(parent + name + "_b_proj",
                       pass.norm(parent + name + "_a_layernorm", low, {}, 0, 0), outputs);
  };
  const bool has_low_queries = latent.query_rank > 0;
  Var q = has_low_queries ? pass.linear(parent + "q_a_proj", x, latent.query_rank)
                          : pass.linear(parent + "q_proj", x, heads * options.head_size);
  const Var low = pass.linear(parent + "kv_a_proj_with_mqa", x, latent.rank + turning);
  if (has_low_queries) q = expand("q", q, heads * options.head_size);
  const size_t both = fixed + latent.value_size;
  const Var kv = expand("kv", ops.columns(low, 0, latent.rank), heads * both);
  const Var turned_queries =
      rotated(pass, options, channels(ops, q, options.head_size, fixed, turning), turning);
  const Var turned_key = rotated(pass, options, ops.columns(low, latent.rank, turning), turning);
  return {joined_heads(ops, heads, {channels(ops, q, options.head_size, 0, fixed), turned_queries},
                       size),
          joined_heads(
              ops, heads,
              {channels(ops, kv, both, 0, fixed), ops.join(std::vector(heads, turned_key))}, size),
          joined_heads(ops, heads, {channels(ops, kv, both, fixed, latent.value_size)}, size)};
}

Var grown(Pass& pass, const AttentionOptions::Growth& growth, const Var& q) {
  if (growth.rate == 0) return q;
  std::vector<float> factors(q.rows());
  for (size_t t = 0; t < factors.size(); ++t) {
    const size_t periods =
        (pass.batch.start + t % pass.batch.length + growth.offset) / growth.period;
    factors[t] = 1 + growth.rate * std::log1p(static_cast<float>(periods));
  }
  return pass.ops.multiply(q, pass.ops.device().from_host(factors, 1));
}

// All but the output layer.
Var mix_tokens(Pass& pass, const DecoderOptions& decoder, const AttentionOptions& options,
               const Var& x, Var& shared) {
  using enum AttentionOptions::Sharing;
  Ops& ops = pass.ops;
  const DecoderStyle::Attention& style = decoder.attention;
  const std::string parent = style.module + ".";
  const size_t size = std::max(options.head_size, options.latent ? options.latent->value_size : 0);
  Heads heads = options.latent ? project_latent(pass, parent, options, x, size)
                               : project(pass, style, options, x);
  if (!options.latent) heads.q = positioned(pass, decoder, options, style.q_norm, heads.q);
  if (options.sharing == Reuses) {
    heads.k = ops.columns(shared, 0, shared.cols() / 2);
    heads.v = ops.columns(shared, shared.cols() / 2, shared.cols() / 2);
  } else if (!options.latent) {
    heads.k = positioned(pass, decoder, options, style.k_norm, heads.k);
    heads.v = style.value_norm ? pass.bare_norm(heads.v, {decoder.epsilon}, size)
                               : clipped(ops, options, heads.v);
  }
  if (options.sharing == Stores) shared = ops.join({heads.k, heads.v});

  Attention how{.head_size = size,
                .window = options.window,
                .chunked = options.chunked,
                .scale = options.scale,
                .cap = options.cap};
  if (style.sinks) how.sinks = pass.weights.vector(parent + "sinks", options.heads);
  Var mixed =
      pass.attend(style.module, grown(pass, options.growth, heads.q), heads.k, heads.v, how);
  if (options.latent) mixed = channels(ops, mixed, size, 0, options.latent->value_size);
  return heads.gate ? ops.activate(Activation::logistic(), heads.gate, mixed) : mixed;
}

}  // namespace

Var run_attention(Pass& pass, const DecoderOptions& decoder, const AttentionOptions& options,
                  const Var& x, const Var& residual, Var& shared) {
  const std::string out = decoder.attention.module + "." + decoder.attention.out;
  const auto mix = [&] { return mix_tokens(pass, decoder, options, x, shared); };
  const bool gives_more = options.sharing == AttentionOptions::Sharing::Stores;
  return pass.linear(out, gives_more ? mix() : pass.remembered(out, mix), x.cols(), residual);
}

}  // namespace bitpress
