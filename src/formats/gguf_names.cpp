#include "formats/gguf_names.h"

#include <fmt/format.h>
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress {
namespace {

using Order = std::vector<uint32_t>;

Order in_order(size_t count) {
  if (count > 1 << 24) fail("the config gives a layer {} rows, which no model has; mend it", count);
  Order order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// Each head's channels that turn, from the model's pairing to the other.
//
//   halves:  a0 a1 a2 b0 b1 b2        neighbours:  a0 b0 a1 b1 a2 b2
Order with_other_pairs(const Rope& rope, size_t heads, size_t head_size) {
  Order order = in_order(heads * head_size);
  const size_t pairs = std::min(rope.channels(), head_size) / 2;
  for (size_t first = 0; first < order.size(); first += head_size) {
    for (size_t i = 0; i < 2 * pairs; ++i) order[first + i] = first + i / 2 + i % 2 * pairs;
  }
  return rope.interleaved ? inverse_order(order) : order;
}

// Value heads of `size`, after `before` other indexes. The model keeps those of a key head
// together, and llama.cpp has the key heads take turns.
Order with_tiled_heads(const DeltaNetOptions& net, size_t size, size_t before = 0) {
  Order order = in_order(before + net.value_heads * size);
  const size_t per_key = net.value_heads / net.key_heads;
  for (size_t i = 0; i < net.value_heads * size; ++i) {
    const size_t head = i / size % net.key_heads * per_key + i / size / net.key_heads;
    order[before + i] = before + head * size + i % size;
  }
  return order;
}

class NameList {
 public:
  using enum GgufName::Kind;

  NameList(const GgufArchitecture& architecture, const GgufModel& model,
           const DecoderOptions& decoder)
      : architecture_(architecture), decoder_(decoder) {
    const bool neighbours = architecture.turns_neighbours && !model.keys.contains(kRopeSections);
    for (const BlockOptions& block : decoder.layers) {
      const AttentionOptions& attention = block.attention;
      if (attention.rope && attention.rope->interleaved != neighbours) rope_ = attention.rope.get();
    }
  }

  void add_ends(const ModelNames& model) {
    add_linear(model.prefix + decoder_.embedding, "token_embd");
    if (!decoder_.positions.empty())
      add_linear(model.prefix + decoder_.positions, "position_embd", F32);
    if (decoder_.layer_input_size > 0) {
      add_linear(model.prefix + "embed_tokens_per_layer", "per_layer_token_embd");
      add_linear(model.prefix + "per_layer_model_projection", "per_layer_model_proj", Float);
      add_norm(model.prefix + "per_layer_projection_norm", "per_layer_proj_norm");
    }
    add_norm(model.prefix + decoder_.final_norm, "output_norm");
    if (architecture_.head == GgufArchitecture::Head::Tied) return;
    add_linear(model.head, "output")[0].is_optional =
        architecture_.head == GgufArchitecture::Head::Either;
  }

  void add_block(size_t index, const ModelNames& model) {
    const BlockOptions& block = decoder_.layers[index];
    module_start_ = fmt::format("{}{}.{}.", model.prefix, decoder_.blocks, index);
    tensor_start_ = fmt::format("blk.{}.", index);
    add_norm(decoder_.norms.before_attention, "attn_norm");
    block.delta_net ? add_delta_net(*block.delta_net) : add_attention(block.attention);
    add_norm(decoder_.norms.after_attention, "post_attention_norm");
    add_norm(decoder_.norms.before_mlp, std::string(architecture_.mlp_norm));
    if (block.mlp_width > 0) add_mlp(decoder_.mlp, decoder_.mlp.module + ".", "");
    if (block.mixture) add_mixture(*block.mixture, model.mixture_of(module_start_));
    add_norm(decoder_.norms.after_mlp, "post_ffw_norm");
    if (decoder_.layer_input_size > 0) {
      add_linear("per_layer_input_gate", "inp_gate");
      add_linear("per_layer_projection", "proj");
      add_norm("post_per_layer_input_norm", "post_norm");
    }
    if (decoder_.layer_scalars) add("layer_scalar", "layer_output_scale.weight");
  }

  std::vector<GgufName> names;

 private:
  GgufName& add(const std::string& weight, const std::string& tensor, GgufName::Kind kind = F32) {
    names.push_back({module_start_ + weight, {{{tensor_start_ + tensor}}}, kind});
    return names.back();
  }

  // The weight, and then its bias if it may have one.
  std::span<GgufName> add_linear(const std::string& module, const std::string& stem,
                                 GgufName::Kind kind = Matrix) {
    const size_t first = names.size();
    add(module + ".weight", stem + ".weight", kind);
    if (std::ranges::count(split(architecture_.biases, ' '), stem) > 0)
      add(module + ".bias", stem + ".bias").is_optional = !architecture_.needs_biases;
    return std::span(names).subspan(first);
  }

  void add_norm(const std::string& module, const std::string& stem) {
    if (module.empty() || decoder_.norm == DecoderStyle::Norm::LayerWithoutWeights) return;
    GgufName& gains = add(module + ".weight", stem + ".weight");
    if (decoder_.norm_offset != 0) gains.change = ValueChange::PlusOne;
    if (decoder_.norm == DecoderStyle::Norm::Layer) add(module + ".bias", stem + ".bias");
  }

  static bool is_bias(const GgufName& name) { return name.tensor().ends_with("bias"); }

  // Another tool may store the layer as some rows of a larger one.
  void or_within(std::span<GgufName> layer, const std::string& stem, size_t first, size_t rows) {
    for (GgufName& name : layer)
      name.forms.push_back(
          {{tensor_start_ + stem + (is_bias(name) ? ".bias" : ".weight"), first, rows}});
  }

  GgufRun run_of(const std::string& stem, size_t first = 0, size_t rows = 0, size_t across = 0) {
    return {tensor_start_ + stem + ".weight", first, rows, across};
  }

  // Blocks share their orders. A vector's outputs are its columns.
  void reorder(GgufName& name, Order order, bool of_columns = false) {
    if (std::ranges::is_sorted(order)) return;
    std::shared_ptr<const StoredOrder>& known = orders_[{of_columns, order}];
    if (!known) {
      known = std::make_shared<StoredOrder>(of_columns ? StoredOrder{{}, std::move(order)}
                                                       : StoredOrder{std::move(order), {}});
    }
    name.order = known;
  }

  void add_heads(const std::string& module, const std::string& stem, size_t first, size_t heads,
                 size_t head_size, bool turns) {
    const std::span<GgufName> layer = add_linear(module, stem);
    or_within(layer, "attn_qkv", first, heads * head_size);
    for (GgufName& name : layer) {
      if (turns && rope_ != nullptr)
        reorder(name, with_other_pairs(*rope_, heads, head_size), is_bias(name));
    }
  }

  void add_attention(const AttentionOptions& attention) {
    const DecoderStyle::Attention& style = decoder_.attention;
    const std::string parent = style.module + ".";
    const size_t size = attention.head_size;
    const size_t queries = attention.heads * size * (attention.gated ? 2 : 1);
    const bool has_keys = attention.sharing != AttentionOptions::Sharing::Reuses;
    if (attention.latent) {
      add_latent(parent, attention.heads, *attention.latent);
    } else if (!style.qkv.empty()) {
      add_linear(parent + style.qkv, "attn_qkv")[0].forms.push_back(
          {run_of("attn_q"), run_of("attn_k"), run_of("attn_v")});
    } else {
      add_heads(parent + "q_proj", "attn_q", 0, queries / size, size, true);
      if (has_keys)
        add_heads(parent + "k_proj", "attn_k", queries, attention.key_heads, size, true);
      if (has_keys && !attention.keys_are_values) {
        add_heads(parent + "v_proj", "attn_v", queries + attention.key_heads * size,
                  attention.key_heads, size, false);
      }
    }
    if (attention.qk_norm != DecoderStyle::QkNorm::None &&
        attention.qk_norm != DecoderStyle::QkNorm::HeadWithoutGains) {
      add_norm(parent + style.q_norm, "attn_q_norm");
      if (has_keys) add_norm(parent + style.k_norm, "attn_k_norm");
    }
    if (style.sinks) add(parent + "sinks", "attn_sinks.weight");
    add_linear(parent + style.out, "attn_output");
  }

  // With kv_b_proj apart by heads, and its keys' share transposed, llama.cpp caches the latent
  // only.
  void add_latent(const std::string& parent, size_t heads, const LatentOptions& latent) {
    if (latent.query_rank > 0) {
      add_linear(parent + "q_a_proj", "attn_q_a");
      add_norm(parent + "q_a_layernorm", "attn_q_a_norm");
      add_linear(parent + "q_b_proj", "attn_q_b");
    } else {
      add_linear(parent + "q_proj", "attn_q");
    }
    add_linear(parent + "kv_a_proj_with_mqa", "attn_kv_a_mqa");
    add_norm(parent + "kv_a_layernorm", "attn_kv_a_norm");
    GgufName::Form apart;
    for (size_t head = 0; head < heads; ++head) {
      apart.push_back(run_of("attn_k_b", head * latent.rank, latent.fixed_size, latent.rank));
      apart.push_back(run_of("attn_v_b", head * latent.value_size, latent.value_size));
    }
    std::vector<GgufName::Form>& forms = add_linear(parent + "kv_b_proj", "attn_kv_b")[0].forms;
    forms.insert(forms.begin(), std::move(apart));
  }

  void add_delta_net(const DeltaNetOptions& net) {
    const std::string parent = "linear_attn.";
    const size_t keys = net.key_heads * net.key_size;
    const size_t values = net.value_heads * net.value_size;
    const bool is_fused = decoder_.attention.fused_delta_net;
    const auto tile = [&](GgufName & name, size_t size, size_t before, bool of_columns) -> auto& {
      if (!is_fused) reorder(name, with_tiled_heads(net, size, before), of_columns);
      return name;
    };
    const auto add_input = [&](const char* leaf, const char* stem, size_t size, size_t before) {
      return std::span(&tile(add_linear(parent + leaf, stem)[0], size, before, false), 1);
    };
    if (is_fused) {
      GgufName::Form apart;
      for (size_t head = 0, share = values / net.key_heads; head < net.key_heads; ++head) {
        apart.push_back(run_of("attn_qkv", head * net.key_size, net.key_size));
        apart.push_back(run_of("attn_qkv", keys + head * net.key_size, net.key_size));
        apart.push_back(run_of("attn_qkv", 2 * keys + head * share, share));
        apart.push_back(run_of("attn_gate", head * share, share));
      }
      add_linear(parent + "in_proj_qkvz", "ssm_in")[0].forms.push_back(std::move(apart));
      add_linear(parent + "in_proj_ba", "ssm_ba");
    } else {
      const size_t heads = net.value_heads;
      or_within(add_input("in_proj_qkv", "attn_qkv", net.value_size, 2 * keys), "attn_qkv_gate", 0,
                2 * keys + values);
      or_within(add_input("in_proj_z", "attn_gate", net.value_size, 0), "attn_qkv_gate",
                2 * keys + values, values);
      or_within(add_input("in_proj_b", "ssm_beta", 1, 0), "ssm_beta_alpha", 0, heads);
      or_within(add_input("in_proj_a", "ssm_alpha", 1, 0), "ssm_beta_alpha", heads, heads);
    }
    tile(add(parent + "conv1d.weight", "ssm_conv1d.weight"), net.value_size, 2 * keys, false)
        .unit_side = 1;
    tile(add(parent + "A_log", "ssm_a"), 1, 0, true).change = ValueChange::MinusExp;
    tile(add(parent + "dt_bias", "ssm_dt.bias"), 1, 0, true);
    add(parent + "norm.weight", "ssm_norm.weight");
    tile(add_linear(parent + "out_proj", "ssm_out")[0], net.value_size, 0, true);
  }

  void add_mlp(const DecoderStyle::Mlp& mlp, const std::string& parent, const std::string& ending) {
    if (!mlp.gate.empty()) add_linear(parent + mlp.gate, "ffn_gate" + ending);
    add_linear(parent + mlp.up, "ffn_up" + ending);
    add_linear(parent + mlp.down, "ffn_down" + ending);
  }

  void add_mixture(const MixtureOptions& mixture, const MixtureNames& modules) {
    const DecoderStyle::Mixture& style = decoder_.mixture;
    add_linear(modules.router, "ffn_gate_inp", F32);
    if (style.choice_bias) {
      GgufName& bias = add(modules.choice_bias, "exp_probs_b.bias");
      if (contains(modules.choice_bias, "moe_statics")) bias.unit_side = 0;
    }
    const size_t first = names.size();
    const std::string expert = modules.experts.module + ".{}.";
    or_within(add_linear(expert + modules.experts.gate, "ffn_gate_exps"), "ffn_gate_up_exps", 0,
              mixture.width);
    or_within(add_linear(expert + modules.experts.up, "ffn_up_exps"), "ffn_gate_up_exps",
              mixture.width, mixture.width);
    add_linear(expert + modules.experts.down, "ffn_down_exps");
    for (GgufName& name : std::span(names).subspan(first)) name.experts = mixture.experts;

    if (const size_t width = mixture.shared_width; width > 0) {
      add_mlp(decoder_.mlp, style.shared + ".", "_shexp");
      if (decoder_.mlp.fused) {
        names.end()[-2].forms = {
            {run_of("ffn_gate_shexp", 0, width), run_of("ffn_up_shexp", 0, width)}};
      }
      if (!style.shared_gate.empty())
        add(style.shared_gate + ".weight", "ffn_gate_inp_shexp.weight").unit_side = 0;
    }
    if (!style.beside_mlp) return;
    add("router.scale", "ffn_gate_inp.scale");
    add("router.per_expert_scale", "ffn_down_exps.scale");
    add_norm("pre_feedforward_layernorm_2", "pre_ffw_norm_2");
    add_norm("post_feedforward_layernorm_1", "post_ffw_norm_1");
    add_norm("post_feedforward_layernorm_2", "post_ffw_norm_2");
  }

  const GgufArchitecture& architecture_;
  const DecoderOptions& decoder_;
  const Rope* rope_ = nullptr;  // if the file pairs its channels otherwise
  std::string module_start_, tensor_start_;
  std::map<std::pair<bool, Order>, std::shared_ptr<const StoredOrder>> orders_;
};

}  // namespace

std::string GgufName::weight_of(size_t expert) const {
  if (experts == 0) return weight;
  return std::string(weight).replace(weight.rfind("{}"), 2, std::to_string(expert));
}

bool GgufName::mark(Layer& layer) const {
  layer.order = order;
  layer.change = change;
  return !order || (order->rows.empty() ? order->cols.size() == layer.cols
                                        : order->rows.size() == layer.rows);
}

std::vector<GgufName> gguf_names(const GgufArchitecture& architecture, const GgufModel& model,
                                 const DecoderOptions& decoder, const ModelNames& names) {
  NameList list(architecture, model, decoder);
  list.add_ends(names);
  for (size_t i = 0; i < decoder.layers.size(); ++i) list.add_block(i, names);
  return std::move(list.names);
}

}  // namespace bitpress
