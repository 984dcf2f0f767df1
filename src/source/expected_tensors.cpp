#include "source/expected_tensors.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress {
namespace {

constexpr size_t kMostBlocks = 100'000;

// The sizes that tensors' sides have, by name. One that the config does not give is absent.
class Sides {
 public:
  struct Side {
    size_t size;
    std::string keys;  // from which it follows
  };

  explicit Sides(const Json& config) {
    const auto key = [&](std::initializer_list<const char*> names) -> std::optional<Side> {
      for (const char* name : names) {
        const Json& value = member(config, name);
        if (value.is_number_unsigned() && value > 0) return Side{value.get<size_t>(), name};
      }
      return std::nullopt;
    };
    const auto times = [](const std::optional<Side>& a, const std::optional<Side>& b) {
      return a && b ? std::optional(Side{a->size * b->size, a->keys + " x " + b->keys})
                    : std::nullopt;
    };
    sides_ = {{"hidden", key({"hidden_size", "n_embd"})},
              {"vocabulary", key({"vocab_size"})},
              {"queries", times(key({"num_attention_heads"}), key({"head_dim"}))},
              {"keys", times(key({"num_key_value_heads"}), key({"head_dim"}))},
              {"mlp", key({"intermediate_size", "n_inner"})},
              {"expert", key({"moe_intermediate_size"})},
              {"experts", key({"num_experts", "num_local_experts"})}};
  }

  const Side* find(std::string_view name) const {
    const auto found = sides_.find(name);
    return found != sides_.end() && found->second ? &*found->second : nullptr;
  }

 private:
  std::map<std::string_view, std::optional<Side>> sides_;
};

struct ExpectedShape {
  std::string_view module;              // within a block, or else under the decoder's prefix
  std::vector<std::string_view> sides;  // "" is any size
};

const std::vector<ExpectedShape> kOuterShapes{{"embed_tokens", {"vocabulary", "hidden"}},
                                              {"wte", {"vocabulary", "hidden"}},
                                              {"wpe", {"", "hidden"}},
                                              {"norm", {"hidden"}},
                                              {"ln_f", {"hidden"}}};
const std::vector<ExpectedShape> kBlockShapes{{"self_attn.q_proj", {"queries", "hidden"}},
                                              {"self_attn.k_proj", {"keys", "hidden"}},
                                              {"self_attn.v_proj", {"keys", "hidden"}},
                                              {"self_attn.o_proj", {"hidden", "queries"}},
                                              {"mlp.gate_proj", {"mlp", "hidden"}},
                                              {"mlp.up_proj", {"mlp", "hidden"}},
                                              {"mlp.down_proj", {"hidden", "mlp"}},
                                              {"mlp.gate", {"experts", "hidden"}},
                                              {"input_layernorm", {"hidden"}},
                                              {"post_attention_layernorm", {"hidden"}},
                                              {"attn.c_attn", {"hidden", ""}},
                                              {"attn.c_proj", {"hidden", "hidden"}},
                                              {"mlp.c_fc", {"hidden", "mlp"}},
                                              {"mlp.c_proj", {"mlp", "hidden"}},
                                              {"ln_1", {"hidden"}},
                                              {"ln_2", {"hidden"}}};
const std::vector<ExpectedShape> kExpertShapes{{"gate_proj", {"expert", "hidden"}},
                                               {"up_proj", {"expert", "hidden"}},
                                               {"down_proj", {"hidden", "expert"}}};

// Where a language model's tensors lie: "model." and "model.layers.".
struct Stack {
  std::string prefix, blocks;
  bool is_gpt2 = false;
};

std::optional<Stack> find_stack(const Source& source) {
  for (const char* prefix :
       {"model.", "model.language_model.", "language_model.model.", "transformer.", ""}) {
    for (const std::string list : {"layers.", "h."}) {
      const Stack stack{prefix, prefix + list, list == "h."};
      if (std::ranges::any_of(source.weights(), [&](const Weight& weight) {
            return weight.name.starts_with(stack.blocks);
          })) {
        return stack;
      }
    }
  }
  return std::nullopt;
}

// Takes "17." off the start of a name.
std::optional<size_t> take_index(std::string_view& name) {
  size_t index = 0;
  const auto [end, error] = std::from_chars(name.begin(), name.end(), index);
  if (error != std::errc() || end == name.end() || *end != '.') return std::nullopt;
  name = {end + 1, name.end()};
  return index;
}

bool take_prefix(std::string_view& name, std::string_view prefix) {
  const bool found = name.starts_with(prefix);
  if (found) name.remove_prefix(prefix.size());
  return found;
}

const ExpectedShape* expected_shape(std::string_view module, const Stack& stack) {
  static const ExpectedShape head{"lm_head", {"vocabulary", "hidden"}};
  if (module == "lm_head" || module == "language_model.lm_head") return &head;
  const std::vector<ExpectedShape>* table = &kOuterShapes;
  if (take_prefix(module, stack.blocks) && take_index(module)) {
    table =
        take_prefix(module, "mlp.experts.") && take_index(module) ? &kExpertShapes : &kBlockShapes;
  } else if (!take_prefix(module, stack.prefix)) {
    return nullptr;
  }
  const auto found = std::ranges::find(*table, module, &ExpectedShape::module);
  return found == table->end() ? nullptr : &*found;
}

[[noreturn]] void fail_shape(const Weight& weight, const std::string& expectation) {
  fail_tensor(weight.path(), weight.name,
              "is {}, but {}; if it was saved from several GPUs, gather it first (zero_to_fp32.py, "
              "or a full state dict), and else check that config.json belongs to these weights",
              format_shape(weight.shape), expectation);
}

// What the weight's shape should be; empty if it is that.
std::string shape_fault(const Weight& weight, const ExpectedShape& expected, const Sides& sides,
                        const Family& family) {
  if (weight.shape.size() != expected.sides.size())
    return expected.sides.size() == 2 ? "must be a matrix" : "must be a vector";
  for (size_t i = 0; i < weight.shape.size(); ++i) {
    const Sides::Side* side = sides.find(expected.sides[i]);
    if (side == nullptr || weight.shape[i] == side->size) continue;
    const bool has_gates = family.gated_queries && expected.module == "self_attn.q_proj" && i == 0;
    if (has_gates && weight.shape[i] == 2 * side->size) continue;
    return fmt::format("config.json makes its {} side {} ({})", i == 0 ? "first" : "second",
                       side->size, side->keys);
  }
  return "";
}

// The modules of one block, as far as the family's config tells them.
std::vector<std::string> block_modules(const Source& source, const Stack& stack,
                                       const std::string& block, const Sides& sides) {
  if (stack.is_gpt2)
    return {"attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj", "ln_1", "ln_2"};
  const auto has = [&](const std::string& name) { return source.find(block + name) != nullptr; };
  std::vector<std::string> modules;
  const auto add = [&](const std::string& parent, std::string_view leaves) {
    for (const std::string_view leaf : split(leaves, ' '))
      modules.push_back(parent + std::string(leaf));
  };
  if (has("linear_attn.A_log") || has("linear_attn.out_proj.weight")) {
    add("linear_attn.", "in_proj_qkv in_proj_z in_proj_a in_proj_b conv1d norm out_proj");
  } else {
    add("self_attn.", "q_proj k_proj v_proj o_proj");
    if (source.family().head_norms) add("self_attn.", "q_norm k_norm");
  }
  add("", "input_layernorm post_attention_layernorm");
  const Sides::Side* experts = sides.find("experts");
  if (experts == nullptr || has("mlp.up_proj.weight") || has("mlp.down_proj.weight")) {
    add("mlp.", "gate_proj up_proj down_proj");
    return modules;
  }
  add("mlp.", "gate");
  const bool apart = has("mlp.experts.0.up_proj.weight") || has("mlp.experts.1.up_proj.weight");
  for (size_t e = 0; apart && e < std::min(experts->size, source.weights().size()); ++e)
    add(fmt::format("mlp.experts.{}.", e), "gate_proj up_proj down_proj");
  return modules;
}

bool lacks_head(const Source& source) {
  const Json& config = source.checkpoint().config();
  Json tied = member(config, "tie_word_embeddings");
  if (tied.is_null()) tied = member(text_config(config), "tie_word_embeddings");
  if (tied.is_null()) tied = source.family().tied_by_default;
  const bool predicts = has_architecture(config, "ForCausalLM") ||
                        has_architecture(config, "LMHeadModel") ||
                        has_architecture(config, "ForConditionalGeneration");
  return predicts && tied == false && source.find("lm_head.weight") == nullptr &&
         source.find("language_model.lm_head.weight") == nullptr;
}

}  // namespace

void check_shapes(const Source& source) {
  const Json& config = source.checkpoint().config();
  const Family& family = source.family();
  if (family.layers > kMostBlocks) {
    fail_file(source.checkpoint().location().folder() / "config.json",
              "gives {} as num_hidden_layers (or n_layer), which no model has; mend it",
              *family.layers);
  }
  const Sides sides(text_config(config));
  const std::optional<Stack> stack = family.is_known ? find_stack(source) : std::nullopt;
  const Weight* first = nullptr;
  std::string first_fault;
  std::vector<std::string> others;
  for (const Weight& weight : source.weights()) {
    if (config.is_null() || !weight.name.ends_with(".weight")) continue;
    const std::string module = weight.module();
    const bool is_flat = weight.shape.size() < 2 && is_projection(module);
    if (weight.shape == Shape{0} || is_flat)
      fail_shape(weight, is_flat ? "must be a matrix" : "no layer's weight is empty");
    if (!stack || weight.role.tower != Role::Tower::Text) continue;
    const ExpectedShape* expected = expected_shape(module, *stack);
    std::string fault = expected ? shape_fault(weight, *expected, sides, family) : "";
    if (fault.empty()) continue;
    if (first != nullptr) {
      others.push_back(weight.name);
    } else {
      first = &weight;
      first_fault = std::move(fault);
    }
  }
  if (!others.empty()) first_fault += fmt::format(" (likewise {})", list_some(others, 2));
  if (first != nullptr) fail_shape(*first, first_fault);
}

std::vector<std::string> missing_tensors(const Source& source) {
  const Family& family = source.family();
  const std::optional<Stack> stack = find_stack(source);
  std::vector<std::string> missing;
  if (!stack || (!family.is_known && !stack->prefix.starts_with("model."))) return missing;
  const auto require = [&](const std::string& module) {
    if (source.find(module + ".weight") == nullptr) missing.push_back(module + ".weight");
  };
  std::set<size_t> blocks;
  for (const Weight& weight : source.weights()) {
    std::string_view name = weight.name;
    if (take_prefix(name, stack->blocks)) blocks.insert(take_index(name).value_or(0));
  }
  const Sides sides(text_config(source.checkpoint().config()));
  for (size_t i = 0; i < std::min(family.layers.value_or(0), kMostBlocks); ++i) {
    const std::string block = fmt::format("{}{}.", stack->blocks, i);
    if (!family.is_known && !blocks.contains(i)) missing.push_back(block + "*");
    if (!family.is_known) continue;
    for (const std::string& module : block_modules(source, *stack, block, sides)) {
      require(block + module);
      if (!blocks.contains(i)) break;
    }
  }
  if (!family.is_known) return missing;
  // Of two tied tensors, either may be the one that is stored.
  if (source.find("lm_head.weight") == nullptr ||
      member(source.checkpoint().config(), "tie_word_embeddings") != true)
    require(stack->prefix + (stack->is_gpt2 ? "wte" : "embed_tokens"));
  require(stack->prefix + (stack->is_gpt2 ? "ln_f" : "norm"));
  if (stack->is_gpt2) require(stack->prefix + "wpe");
  if (lacks_head(source)) require("lm_head");
  return missing;
}

std::string describe_missing(const std::vector<std::string>& missing) {
  return fmt::format("config.json calls for {}, which the checkpoint lacks", list_some(missing));
}

}  // namespace bitpress
