// llama.cpp ignores much that a config may say. So what is about to be written is read back as
// llama.cpp reads it, and held against the source's decoder.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "families/gguf_architecture.h"

namespace bitpress {
namespace {

constexpr size_t kMostBlocksOrExperts = 512;

bool is_close(double a, double b) {
  return std::abs(a - b) <= 1e-4 * std::max(std::abs(a), std::abs(b));
}

class Comparison {
 public:
  Comparison(const DecoderOptions& ours, const DecoderOptions& theirs)
      : context_(ours.longest_context) {
    if (ours.activation != theirs.activation) note("has another activation than hidden_act");
    compare("rms_norm_eps", ours.epsilon, theirs.epsilon);
    compare("the embedding's scale", ours.embedding_scale, theirs.embedding_scale);
    compare("residual_multiplier", ours.residual_scale, theirs.residual_scale);
    compare("the logits' scale", ours.logit_scale, theirs.logit_scale);
    compare("final_logit_softcapping", ours.logit_cap, theirs.logit_cap);
    compare("swiglu_limit", ours.swiglu_limit, theirs.swiglu_limit);
    compare("swiglu_alpha", ours.swiglu_alpha, theirs.swiglu_alpha);
    for (; block_ < ours.layers.size(); ++block_)
      compare(ours.layers[block_], theirs.layers[block_]);
    check_shared_keys(ours.layers);
  }

  std::string first;

 private:
  void note(std::string_view difference) {
    if (first.empty()) first = difference;
  }

  void compare(std::string_view what, double ours, double theirs) {
    if (!is_close(ours, theirs))
      note(fmt::format("takes {:g} for {}, where the model has {:g}", theirs, what, ours));
  }

  void compare_presence(std::string_view what, bool ours, bool theirs) {
    if (ours != theirs)
      note(fmt::format("{} {} in block {}", theirs ? "insists on" : "leaves out", what, block_));
  }

  void compare(const BlockOptions& ours, const BlockOptions& theirs) {
    compare_presence("linear attention", !!ours.delta_net, !!theirs.delta_net);
    compare_presence("experts", !!ours.mixture, !!theirs.mixture);
    if (ours.mixture && theirs.mixture) compare(*ours.mixture, *theirs.mixture);
    compare("intermediate_size", ours.mlp_width, theirs.mlp_width);
    if (ours.delta_net && theirs.delta_net) {
      compare("linear_value_head_dim", ours.delta_net->value_size, theirs.delta_net->value_size);
    } else {
      compare(ours.attention, theirs.attention);
    }
  }

  void compare(const MixtureOptions& ours, const MixtureOptions& theirs) {
    if (ours.experts > kMostBlocksOrExperts)
      note(fmt::format("takes at most {} experts", kMostBlocksOrExperts));
    compare("the shared experts' width", ours.shared_width, theirs.shared_width);
    compare_presence("norm_topk_prob", ours.renormalize, theirs.renormalize);
    compare("routed_scaling_factor", ours.scale, theirs.scale);
    if (ours.chosen_groups == ours.groups) return;
    if (ours.best_of_group != 2 || ours.groups == ours.experts)
      note("ranks a group of experts by its best two, and not by its best one (topk_method)");
  }

  void compare(const AttentionOptions& ours, const AttentionOptions& theirs) {
    compare("head_dim", ours.head_size, theirs.head_size);
    compare("num_key_value_heads", ours.key_heads, theirs.key_heads);
    compare_windows(ours, theirs);
    compare_presence("the rope", !!ours.rope, !!theirs.rope);
    if (ours.rope && theirs.rope) compare(*ours.rope, *theirs.rope);
    compare("the attention's scale", ours.scale, theirs.scale);
    compare("attn_logit_softcapping", ours.cap, theirs.cap);
    compare("clip_qkv", ours.clip, theirs.clip);
    compare_presence("norms of queries and keys", ours.qk_norm != DecoderStyle::QkNorm::None,
                     theirs.qk_norm != DecoderStyle::QkNorm::None);
    compare_presence("attn_output_gate", ours.gated, theirs.gated);
    compare("the growth of queries (attn_scale)", ours.growth.rate, theirs.growth.rate);
    if (ours.growth.rate != 0) compare("floor_scale", ours.growth.period, theirs.growth.period);
    if (!ours.latent || !theirs.latent || !ours.rope) return;
    compare("q_lora_rank", ours.latent->query_rank, theirs.latent->query_rank);
    compare_presence("rope_interleave", ours.rope->interleaved, true);
    const Rope::Settings& scaling = ours.rope->settings;
    if (scaling.factor != 1 && (scaling.mscale_all_dim == 0 || ours.rope->magnitude() != 1))
      note("scales latent attention's rope only as YaRN with equal mscale and mscale_all_dim");
  }

  void compare_windows(const AttentionOptions& ours, const AttentionOptions& theirs) {
    const size_t window = std::min(ours.window, context_);
    const size_t other = std::min(theirs.window, context_);
    if (window == other) return;
    const auto words = [&](size_t tokens) {
      return tokens == context_ ? "the whole context" : fmt::format("a window of {}", tokens);
    };
    note(
        fmt::format("lets block {} see {}, where the model has {}; the two agree if "
                    "max_position_embeddings is {} or less",
                    block_, words(other), words(window), std::min(window, other)));
  }

  // No file can keep the ends of YaRN's ramp from being rounded, so that is let pass, with a
  // warning.
  void compare(const Rope& ours, const Rope& theirs) {
    const Rope::Settings& a = ours.settings;
    const Rope::Settings& b = theirs.settings;
    const bool has_same_angles =
        a.truncates
            ? std::ranges::equal(ours.frequencies(), theirs.frequencies(), is_close) &&
                  std::ranges::equal(ours.frequencies(true), theirs.frequencies(true), is_close)
            : ours.channels() == theirs.channels() &&
                  ours.trained_context == theirs.trained_context &&
                  std::ranges::equal(std::array{a.theta, a.factor, a.beta_fast, a.beta_slow},
                                     std::array{b.theta, b.factor, b.beta_fast, b.beta_slow},
                                     is_close);
    if (!has_same_angles || !is_close(ours.magnitude(), theirs.magnitude())) {
      note(
          fmt::format("cannot scale the rope as these settings for \"{}\" do", ours.settings.type));
    }
  }

  // llama.cpp takes shared keys from the last two blocks that have their own.
  void check_shared_keys(const std::vector<BlockOptions>& blocks) {
    const auto shares = std::ranges::find_if(blocks, [](const BlockOptions& block) {
      return block.attention.sharing == AttentionOptions::Sharing::Reuses;
    });
    if (shares == blocks.end()) return;
    if (shares - blocks.begin() < 2 || shares[-1].attention.window != SIZE_MAX ||
        shares[-2].attention.window == SIZE_MAX)
      note("shares keys only of a sliding and then a full block (num_kv_shared_layers)");
  }

  size_t context_;
  size_t block_ = 0;
};

}  // namespace

std::string gguf_difference(const DecoderOptions& decoder, const GgufModel& model,
                            const fs::path& file) {
  if (decoder.layers.size() > kMostBlocksOrExperts)
    return fmt::format("takes at most {} blocks", kMostBlocksOrExperts);
  const GgufArchitecture& architecture = *gguf_architecture_of(model);
  Json config;
  try {
    config = config_of_gguf(architecture, model, {});
  } catch (const Error& error) {
    const std::string_view message = error.what();
    return fmt::format("would not load it: {}", message.substr(0, message.rfind(';')));
  }
  const DecoderOptions theirs =
      read_decoder_options(family_named(architecture.type()), config, file);
  if (!theirs.faults.first.empty()) return "runs it as a model whose " + theirs.faults.first;
  return Comparison(decoder, theirs).first;
}

}  // namespace bitpress
