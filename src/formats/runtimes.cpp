#include "formats/runtimes.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "families/checked.h"
#include "families/family.h"
#include "families/roles.h"
#include "formats/gpt_oss.h"
#include "formats/manifest.h"
#include "formats/mlx.h"
#include "formats/packed_embedding.h"

namespace bitpress {
namespace {

using Level = Support::Level;

constexpr size_t kMostRanks = 16;

struct Heads {
  size_t query = 0;  // 0: not known
  size_t key_value = 0;
};

Heads heads_of(const Json& config) {
  const auto count = [&](const char* key, size_t otherwise) {
    const Json& value = member(text_config(config), key);
    return value.is_number_unsigned() && value > 0 ? value.get<size_t>() : otherwise;
  };
  const size_t query = count("num_attention_heads", count("n_head", 0));
  return {query, count("num_key_value_heads", query)};
}

// Whether each rank's share of the layer is whole groups, blocks and words.
bool splits_evenly(const Layer& layer, size_t ranks, const Heads& heads) {
  const Scheme& scheme = *layer.scheme;
  const std::string module = layer.module();
  const Split split = split_of(module);
  const bool words = is_weight_only_integer(scheme);
  if (split == Split::Inputs) {
    const size_t cols = layer.cols / ranks;
    return layer.cols % ranks == 0 && cols % scheme.group_cols(cols) == 0 &&
           (!words || cols * scheme.bits % 32 == 0);
  }
  if (split == Split::None || module.ends_with("lm_head") || module.ends_with("embed_tokens"))
    return true;  // the vocabulary is padded
  if (split == Split::KeyValueHeads && heads.key_value > 0)
    ranks = std::min(ranks, heads.key_value);
  const size_t rows = layer.rows / ranks;
  const bool may_end_short = ranks == 1 && fused_set_of(module).empty();
  return layer.rows % ranks == 0 &&
         (rows % scheme.block_rows == 0 || scheme.group_size == kPerRow || may_end_short) &&
         (!words || ranks == 1 || rows * scheme.bits % 32 == 0);
}

std::vector<int> tensor_parallel_sizes(const std::vector<const Layer*>& layers,
                                       const Heads& heads) {
  std::vector<int> sizes;
  for (size_t ranks = 1; ranks <= kMostRanks; ++ranks) {
    const bool heads_split =
        heads.query == 0 ? ranks == 1
                         : heads.query % ranks == 0 &&
                               (heads.key_value % ranks == 0 || ranks % heads.key_value == 0);
    if (heads_split && std::all_of(layers.begin(), layers.end(), [&](const Layer* layer) {
          return splits_evenly(*layer, ranks, heads);
        })) {
      sizes.push_back(static_cast<int>(ranks));
    }
  }
  return sizes;
}

Support least_support(const Format* format, const std::vector<const Layer*>& layers,
                      Support (Format::*ask)(const Layer&) const) {
  Support least;
  for (const Layer* layer : layers) {
    Support support = (format->*ask)(*layer);
    if (support.level > least.level || (support.level == least.level && least.note.empty())) {
      least = std::move(support);
    }
  }
  return least;
}

bool has_separate_experts(Layers layers) {
  return std::ranges::any_of(layers, [](const Layer* layer) {
    return is_expert(*layer) && layer->shape.size() == 2 && layer->name.ends_with(".weight");
  });
}

bool loses_experts(const Format* format, const std::vector<const Layer*>& layers,
                   const Family& family) {
  using enum Loading::SeparateExperts;
  const bool loads = family.loading.separate_experts == Load ||
                     (format != nullptr && (family.loading.separate_experts == LoadIfQuantized ||
                                            format->traits().replaces_experts));
  return !loads && has_separate_experts(layers);
}

// The first of the layers whose role passes the test, or null.
const Layer* first_with(Layers layers, const Family& family, const auto& test) {
  const auto found = std::ranges::find_if(
      layers, [&](const Layer* layer) { return test(role_of(*layer, family, true)); });
  return found == layers.end() ? nullptr : *found;
}

// transformers divides these families' activations by scales, which it leaves unset if they are
// not stored.
bool lacks_awq_scales(Layers all, const Family& family) {
  const auto types = split("starcoder2 falcon mpt gptj gpt_neox gpt_bigcode bloom", ' ');
  return std::ranges::count(types, family.model_type) > 0 &&
         std::ranges::none_of(all, [](const Layer* one) { return one->name.ends_with(".scales"); });
}

bool is_embedding(Role role) { return role.kind == Role::Kind::Embedding; }

bool is_known_with_packed_embedding(const Format* format, const Family& family) {
  return format == &compressed_tensors_format() && takes_packed_embedding(family);
}

void apply_embedding_rules(const Layer& embedding, Layers all, const Json& config,
                           const Family& family, Support& transformers, Support& vllm) {
  const Json& manifest = manifest_in(config);
  if (member(manifest, "dequantize") != true || member(manifest, "config_groups").size() != 1) {
    transformers = {Level::No,
                    "it needs one scheme, and \"dequantize\" set, for a packed embedding"};
  }
  if (!suits_an_embedding(*embedding.scheme))
    vllm = {Level::No, "it takes an embedding only as symmetric integers of 2, 4 or 8 bits"};
  const auto is_head = [](Role role) { return role.kind == Role::Kind::Head; };
  if (member(config, "tie_word_embeddings") == true || first_with(all, family, is_head) == nullptr)
    transformers = vllm = {Level::No, "a tied head cannot share a packed embedding"};
}

// What the family's own ways add to the rules of a format that is meant for these runtimes.
void apply_family_rules(const Format& format, Layers all, Layers packed, const Json& config,
                        const Family& family, Support& transformers, Support& vllm) {
  const Loading& loading = family.loading;
  const bool knows_embedding = is_known_with_packed_embedding(&format, family);
  const auto needs_float = [&](Role role) {
    return (role.kind == Role::Kind::Embedding && !knows_embedding) ||
           role.kind == Role::Kind::Probed;
  };
  if (const Layer* layer = first_with(packed, family, needs_float))
    transformers = {Level::No, fmt::format("it needs {} in float", layer->module())};
  if (const Layer* layer = knows_embedding ? first_with(packed, family, is_embedding) : nullptr)
    apply_embedding_rules(*layer, all, config, family, transformers, vllm);
  const auto is_fused = [](Role role) {
    return role.kind == Role::Kind::FusedExperts && role.tower == Role::Tower::Text;
  };
  if (format.traits().replaces_experts && first_with(all, family, is_fused) != nullptr)
    transformers = {Level::No, "auto-round's loader leaves fused experts unread"};
  if (loading.decodes_on_load && &format == &compressed_tensors_format() &&
      member(manifest_in(config), "dequantize") != true)
    transformers = {Level::No, "it needs one scheme, and \"dequantize\" set, for this family"};
  if (&format == &awq_format() && lacks_awq_scales(all, family))
    transformers = {Level::No, "it needs the AWQ method's act.scales for this family"};
  if (!has_separate_experts(all)) return;
  if (loading.vllm_needs_fused) vllm = {Level::No, "it reads only fused experts of this family"};
  if (loading.vllm_needs_numbers && names_projections(&format, family))
    vllm = {Level::No, "it and auto-round's loader want other names for this family's experts"};
}

void leave_unchecked(RuntimeSupport& runtime, const std::string& why) {
  runtime = {runtime.name, false, fmt::format("{}, as {}", kNotChecked, why), {}, kNotChecked};
}

// optimum, which loads `gptq`, takes the first list of blocks that has a name that it knows.
bool in_usual_blocks(const Layer* layer, const Family& family) {
  const std::string name = family.module_prefix + layer->name;
  return std::ranges::any_of(
      split("transformer.h. model.decoder.layers. gpt_neox.layers. model.layers. "
            "model.language_model.layers. layers.",
            ' '),
      [&](std::string_view blocks) { return name.starts_with(blocks); });
}

// Holds a claim that the rules allow against what the tests found for the family.
void weigh_transformers(RuntimeSupport& runtime, const Format* format, Layers packed,
                        const Json& config, const Family& family) {
  using enum Checked::Result;
  if (format == &gpt_oss_format() && family.model_type == "gpt_oss") {
    runtime.basis = kTested;
    return;
  }
  const bool is_tested =
      format == nullptr || format == &auto_round_format() || format == &compressed_tensors_format();
  const auto result_of = [&](std::string_view type) {
    const Checked checked = checked_of(type);
    return format == nullptr                        ? checked.plain
           : format == &compressed_tensors_format() ? checked.compressed_tensors
                                                    : checked.auto_round;
  };
  const Checked::Result result = result_of(family.model_type);
  const Json& text_type = member(text_config(config), "model_type");
  const bool moves_modules =
      !family.loading.renames.empty() || !family.loading.other_linears.empty();
  const auto is_unusual = [](Role role) { return !role.is_usual_in(Scope::LinearsAndMtp); };
  if (is_tested && result == Fails) {
    const std::string_view fault = family.loading.fault;
    runtime = {runtime.name,
               false,
               std::string(fault.empty() ? "it fails on a small model of this family" : fault),
               {},
               kTested};
  } else if (result != Loads ||
             (!is_tested && (moves_modules || !std::ranges::all_of(packed, [&](const Layer* layer) {
                               return in_usual_blocks(layer, family);
                             })))) {
    leave_unchecked(runtime,
                    fmt::format("no test has loaded {} in this format", family.model_type));
  } else if (family.wraps_text && text_type.is_string() &&
             result_of(text_type.get<std::string>()) != Loads) {
    leave_unchecked(
        runtime, fmt::format("no test has loaded {} in this format", text_type.get<std::string>()));
  } else if (const Layer* layer =
                 moves_modules ? first_with(packed, family, is_unusual) : nullptr) {
    leave_unchecked(runtime,
                    fmt::format("no test has loaded this family with {} packed", layer->module()));
  } else if (is_tested) {
    runtime.basis = kTested;
  }
}

// The other format, if the tests loaded the family in it and not in this one.
std::string advice_on_formats(const Format* format, const Family& family) {
  using enum Checked::Result;
  const Checked checked = checked_of(family.model_type);
  if (format == &auto_round_format() && checked.auto_round == Fails &&
      checked.compressed_tensors == Loads)
    return "; it loads --format compressed-tensors";
  const bool is_lost = checked.compressed_tensors != Loads ||
                       family.loading.separate_experts == Loading::SeparateExperts::LoadIfReplaced;
  return format == &compressed_tensors_format() && is_lost && checked.auto_round == Loads
             ? "; it loads --format auto-round"
             : "";
}

// Which smaller group would let more ranks share the model.
std::string advice_on_groups(const std::vector<const Layer*>& layers, const Heads& heads,
                             size_t known) {
  for (const int size : {64, 32}) {
    std::vector<Layer> smaller;
    for (const Layer* layer : layers) {
      if (layer->scheme->group_size <= size || layer->scheme->block_rows > 1) continue;
      smaller.push_back(*layer);
      smaller.back().scheme->group_size = size;
    }
    if (smaller.size() != layers.size()) return "";
    std::vector<const Layer*> pointers;
    for (const Layer& layer : smaller) pointers.push_back(&layer);
    const std::vector<int> sizes = tensor_parallel_sizes(pointers, heads);
    if (sizes.size() > known)
      return fmt::format("--group-size {} would allow {}", size, fmt::join(sizes, ", "));
  }
  return "";
}

}  // namespace

Loadability where_it_loads(const Format* format, const std::vector<const Layer*>& all_layers,
                           const Json& config, const Family& family) {
  if (format == &mlx_format()) return where_mlx_loads(config, family);
  std::vector<const Layer*> layers;
  std::copy_if(all_layers.begin(), all_layers.end(), std::back_inserter(layers),
               [](const Layer* layer) { return layer->is_encoded(); });
  if (std::any_of(layers.begin(), layers.end(),
                  [](const Layer* layer) { return layer->is_rearranged(); })) {
    const Format& overlay = slidesparse_format();
    Loadability result{{{"transformers", false, overlay.in_transformers(*layers[0]).note},
                        {"vLLM", false, overlay.in_vllm(*layers[0]).note}}};
    std::ranges::copy(overlay.own_runtimes(format, layers), std::back_inserter(result.runtimes));
    return result;
  }
  Support transformers = least_support(format, layers, &Format::in_transformers);
  Support vllm = least_support(format, layers, &Format::in_vllm);
  if (std::string fault = format ? format->transformers_fault(all_layers) : ""; !fault.empty())
    transformers = {Level::No, std::move(fault)};
  if (format != nullptr && format->traits().has_runtimes)
    apply_family_rules(*format, all_layers, layers, config, family, transformers, vllm);
  const bool misreads = loses_experts(format, all_layers, family);
  if (misreads)
    transformers = {Level::No, "it fills this family's separate experts with random numbers"};
  if (format != nullptr && format->traits().has_runtimes && manifest_in(config).is_null()) {
    transformers = {Level::No, "config.json lacks its quantization_config"};
    if (!format->traits().vllm_reads_side_file) vllm = transformers;
  }
  if (member(config, "model_type").is_null()) {
    transformers = vllm = {Level::No, "there is no config.json with a model_type"};
    return {{{"transformers", false, transformers.note}, {"vLLM", false, vllm.note}}};
  }

  std::vector<int> sizes;
  if (vllm.level != Level::No) {
    const Heads heads = heads_of(config);
    sizes = tensor_parallel_sizes(layers, heads);
    if (sizes.empty())
      vllm = {Level::No, "its kernels need whole groups and blocks in these layers"};
    if (vllm.note.empty()) vllm.note = advice_on_groups(layers, heads, sizes.size());
  }
  Loadability result{{{"transformers", transformers.level != Level::No, transformers.note},
                      {"vLLM", vllm.level != Level::No, vllm.note, sizes}}};
  if (result.runtimes[0].loads)
    weigh_transformers(result.runtimes[0], format, layers, config, family);
  if (!result.runtimes[0].loads) result.runtimes[0].note += advice_on_formats(format, family);
  const bool in_vllm = checked_of(family.model_type).in_vllm;
  if (result.runtimes[1].loads && !in_vllm) {
    leave_unchecked(result.runtimes[1],
                    fmt::format("no model of its own is known to take {}", family.model_type));
  } else if (result.runtimes[1].loads && !is_known_with_packed_embedding(format, family) &&
             first_with(layers, family, is_embedding) != nullptr) {
    leave_unchecked(result.runtimes[1], "an embedding is packed");
  }
  if (misreads && format == nullptr)
    result.warning = "transformers will not load this: " + transformers.note;
  if (vllm.level != Level::Yes && format != nullptr && format->traits().has_runtimes) {
    result.warning = fmt::format("vLLM {} load this: {}",
                                 vllm.level == Level::No ? "will not" : "may not", vllm.note);
    const Format& other = compressed_tensors_format();
    if (format != &other && in_vllm && !family.loading.vllm_needs_fused &&
        least_support(&other, layers, &Format::in_vllm).level == Level::Yes) {
      result.warning += "; --format compressed-tensors is the form that it takes";
    }
  }
  return result;
}

}  // namespace bitpress
