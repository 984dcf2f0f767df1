#include "plan/gguf_types.h"

#include <charconv>

#include "base/error.h"
#include "base/strings.h"
#include "codecs/block_types.h"
#include "formats/gguf_layouts.h"

namespace bitpress {
namespace {

constexpr GgufPreset kPresets[] = {
    {"Q4_K_M", 15, "Q4_K"},   {"Q4_K_S", 14, "Q4_K"},     {"Q2_K", 10, "Q2_K"},
    {"Q3_K_S", 11, "Q3_K"},   {"Q3_K_M", 12, "Q3_K"},     {"Q3_K_L", 13, "Q3_K"},
    {"Q5_K_S", 16, "Q5_K"},   {"Q5_K_M", 17, "Q5_K"},     {"Q6_K", 18, "Q6_K"},
    {"Q4_0", 2, "Q4_0"},      {"Q4_1", 3, "Q4_1"},        {"Q5_0", 8, "Q5_0"},
    {"Q5_1", 9, "Q5_1"},      {"Q8_0", 7, "Q8_0"},        {"IQ4_NL", 25, "IQ4_NL"},
    {"IQ4_XS", 30, "IQ4_XS"}, {"IQ3_XXS", 23, "IQ3_XXS"}, {"IQ3_S", 26, "IQ3_S"},
    {"IQ3_M", 27, "IQ3_S"},   {"IQ2_XXS", 19, "IQ2_XXS"}, {"IQ2_XS", 20, "IQ2_XS"},
    {"IQ2_S", 28, "IQ2_XS"},  {"IQ2_M", 29, "IQ2_S"},     {"F16", 1, "F16"},
    {"BF16", 32, "BF16"}};

// What a preset's rules may ask about a matrix.
struct Place {
  size_t index = 0, count = 1;  // among the model's attn_v, or for others among its blocks
  size_t queries_per_key = 1, experts = 0;
  bool has_data = false;
  bool is_70b = false;  // where attn_v is a tiny part of the whole

  bool in_first(size_t parts) const { return index < count / parts; }
  bool is_favoured() const {
    return in_first(8) || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
  }
};

struct TypeRule {
  std::string_view kind;
  std::string_view presets;  // with spaces between them
  std::string_view type;
  bool (*holds)(const Place&) = nullptr;
};

constexpr std::string_view kTwoBit = "IQ2_XXS IQ2_XS IQ2_S IQ2_M";
constexpr std::string_view kMiddle =
    "Q2_K Q3_K_S Q3_K_M Q3_K_L Q4_K_S Q4_K_M Q5_K_S Q5_K_M Q6_K Q4_0 Q4_1 Q5_0 Q5_1 IQ4_NL IQ4_XS "
    "IQ3_XXS IQ3_S IQ3_M";
constexpr auto kEightExperts = [](const Place& p) { return p.experts == 8; };
constexpr auto kSharedKeys = [](const Place& p) { return p.queries_per_key >= 4; };
constexpr auto kFirstEighth = [](const Place& p) { return p.in_first(8); };
constexpr auto kFavoured = [](const Place& p) { return p.is_favoured(); };

// llama-quantize's choices in build 9222. The first rule that holds decides.
constexpr TypeRule kTypeRules[] = {
    {"output", "IQ2_XXS IQ2_XS IQ2_S IQ2_M IQ3_XXS", "Q5_K"},
    {"output", kMiddle, "Q6_K"},
    {"token_embd", "IQ2_XXS IQ2_XS", "Q2_K"},
    {"token_embd", "IQ2_S IQ2_M IQ3_XXS", "IQ3_S"},

    {"attn_v", kTwoBit, "Q4_K", [](const Place& p) { return kSharedKeys(p) || p.experts >= 4; }},
    {"attn_v", "IQ2_S IQ2_M", "IQ3_S"},
    {"attn_v", kTwoBit, "Q2_K"},
    {"attn_v", kMiddle, "Q8_0", kEightExperts},
    {"attn_v", "Q2_K IQ3_XXS IQ3_S", "Q4_K", kSharedKeys},
    {"attn_v", "Q2_K", "Q3_K"},
    {"attn_v", "IQ3_XXS", "IQ3_S", [](const Place& p) { return !p.has_data; }},
    {"attn_v", "IQ3_M", "Q4_K"},
    {"attn_v", "Q3_K_M", "Q5_K", [](const Place& p) { return p.index < 2; }},
    {"attn_v", "Q3_K_M", "Q4_K"},
    {"attn_v", "Q3_K_L", "Q5_K"},
    {"attn_v", "IQ4_NL IQ4_XS", "Q5_K", kSharedKeys},
    {"attn_v", "Q4_K_M Q5_K_M", "Q6_K", kFavoured},
    {"attn_v", "Q4_K_S", "Q5_K", [](const Place& p) { return p.index < 4; }},

    {"attn_k", kTwoBit, "Q4_K", kEightExperts},
    {"attn_k", kMiddle, "Q8_0", kEightExperts},
    {"attn_k", "IQ3_XXS", "IQ2_S"},
    {"attn_q", "IQ3_XXS", "IQ2_S"},

    {"attn_output", kTwoBit, "Q5_K", kEightExperts},
    {"attn_output", "Q2_K Q3_K_S Q3_K_M Q4_K_S Q4_K_M IQ4_NL IQ4_XS IQ3_XXS IQ3_S IQ3_M", "Q5_K",
     kEightExperts},
    {"attn_output", "Q3_K_L", "Q3_K", kEightExperts},
    {"attn_output", "IQ2_S IQ2_M IQ3_XXS", "IQ3_S"},
    {"attn_output", "Q2_K", "Q3_K"},
    {"attn_output", "Q3_K_M IQ3_M", "Q4_K"},
    {"attn_output", "Q3_K_L", "Q5_K"},

    {"ffn_down", "IQ2_S IQ2_M", "IQ3_S", kFirstEighth},
    {"ffn_down", kTwoBit, "Q2_K", kFirstEighth},
    {"ffn_down", "Q2_K", "Q3_K"},
    {"ffn_down", "IQ3_XXS", "Q4_K", [](const Place& p) { return !p.has_data && p.in_first(8); }},
    {"ffn_down", "IQ3_XXS", "Q3_K", [](const Place& p) { return !p.has_data; }},
    {"ffn_down", "Q3_K_M", "Q5_K", [](const Place& p) { return p.in_first(16); }},
    {"ffn_down", "Q3_K_M", "Q4_K"},
    {"ffn_down", "IQ3_M", "Q4_K",
     [](const Place& p) { return p.in_first(8) || (p.experts == 8 && p.is_favoured()); }},
    {"ffn_down", "Q3_K_L", "Q5_K"},
    {"ffn_down", "Q4_K_M Q5_K_M", "Q6_K", kFavoured},
    {"ffn_down", "IQ4_NL IQ4_XS", "Q5_K",
     [](const Place& p) { return !p.has_data && p.in_first(8); }},
    {"ffn_down", "Q4_K_S", "Q5_K", kFirstEighth},
    {"ffn_down", "Q4_0", "Q4_1", [](const Place& p) { return p.has_data && p.in_first(8); }},
    {"ffn_down", "Q5_0", "Q5_1", [](const Place& p) { return p.has_data && p.in_first(8); }},
};

// "ffn_down" for blk.3.ffn_down_exps.weight.
std::string kind_of(const std::string& tensor, bool is_tied) {
  const std::vector<std::string_view> parts = split(tensor, '.');
  const std::string_view name = parts[parts[0] == "blk" ? 2 : 0];
  if (name == "token_embd" || name == "per_layer_token_embd")
    return is_tied ? "output" : "token_embd";
  if (name == "attn_qkv" || name == "attn_kv_b") return "attn_v";
  return std::string(name.starts_with("ffn_down") ? "ffn_down" : name);
}

Place place_in_model(const Request& request, const Plan& plan) {
  const std::string architecture =
      string_member(plan.metadata, "general.architecture").value_or("");
  const auto count = [&](std::string_view key) -> size_t {
    const Json& value = member(plan.metadata, fmt::format("{}.{}", architecture, key));
    const Json& first = value.is_array() && !value.empty() ? value[0] : value;
    return first.is_number() ? first.get<size_t>() : 0;
  };
  const size_t key_heads = count("attention.head_count_kv");
  Place place{.count = count("block_count"),
              .queries_per_key = key_heads > 0 ? count("attention.head_count") / key_heads : 1,
              .experts = count("expert_count"),
              .has_data = request.method->needs_data() || !request.imatrix.empty()};
  place.is_70b = place.count == 80 && place.queries_per_key > 1;
  return place;
}

const GgmlType& type_named(std::string_view name) { return *find_ggml_type(&GgmlType::name, name); }

const GgmlType& preset_type(const GgufPreset& preset, const std::string& kind, const Place& place) {
  const auto rule = std::ranges::find_if(kTypeRules, [&](const TypeRule& rule) {
    return rule.kind == kind && std::ranges::count(split(rule.presets, ' '), preset.name) > 0 &&
           (rule.holds == nullptr || rule.holds(place));
  });
  const std::string_view name = rule != std::end(kTypeRules) ? rule->type : preset.rest;
  const bool is_raised = kind == "attn_v" && place.is_70b && !preset.name.starts_with("IQ2") &&
                         (name == "Q3_K" || name == "Q4_K");
  return type_named(is_raised ? "Q5_K" : name);
}

// What llama-quantize takes where a type's blocks do not divide the rows.
const GgmlType& fitting_type(const GgmlType& type, const std::string& kind, size_t cols) {
  if (cols % type.weights == 0) return type;
  if (cols % 32 != 0) return type_named("F16");
  if (kind == "output" || type.name == "Q6_K") return type_named("Q8_0");
  if (type.name.starts_with("IQ")) return type_named("IQ4_NL");
  return type_named(type.name == "Q4_K" ? "Q5_0" : type.name == "Q5_K" ? "Q5_1" : "Q4_0");
}

bool has_tied_head(const Plan& plan) {
  return std::ranges::count(plan.jobs, "output.weight", &Job::tensor) == 0;
}

// Those of `matrices` that the pattern names. One that names no tensor at all is a usage error.
std::vector<GgufMatrix> named_by(const Pattern& pattern, std::vector<GgufMatrix> matrices,
                                 const Plan& plan) {
  const bool names_head = has_tied_head(plan) &&
                          (pattern.matches("output.weight") || pattern.matches("lm_head.weight"));
  const auto matches = [&](const Job& job) {
    return pattern.matches(job.tensor) || pattern.matches(job.layer.name) ||
           pattern.matches(job.source.weight->name) ||
           (names_head && job.tensor == "token_embd.weight");
  };
  if (std::ranges::none_of(plan.jobs, matches)) fail_unmatched(pattern);
  std::erase_if(matrices, [&](GgufMatrix matrix) { return std::ranges::none_of(matrix, matches); });
  return matrices;
}

const GgmlType& own_type(GgufMatrix matrix) {
  return *find_ggml_type(&GgmlType::dtype, matrix[0].source.weight->dtype);
}

// Each matrix's type by the user's patterns, by its first job. Such a matrix gets a reason, which
// keeps a budget away from it.
std::map<const Job*, const GgmlType*> named_types(const Request& request,
                                                  const std::vector<GgufMatrix>& matrices,
                                                  const Plan& plan) {
  std::map<const Job*, const GgmlType*> types;
  const auto add = [&](const Pattern& pattern, const GgmlType* type) {
    for (const GgufMatrix matrix : named_by(pattern, matrices, plan)) {
      types[matrix.data()] = type != nullptr ? type : &own_type(matrix);
      for (Job& job : matrix) job.reason = pattern.label();
    }
  };
  for (const auto& [pattern, type] : request.types) add(pattern, type);
  for (const Pattern& pattern : request.ignore) add(pattern, nullptr);
  return types;
}

// A mix has no name in llama.cpp, so it goes by the first preset made mostly of its commonest type.
const GgufPreset& label_of_mix(const std::vector<GgufMatrix>& matrices) {
  std::map<std::string, uint64_t> weights;
  for (const GgufMatrix matrix : matrices) {
    for (const Job& job : matrix)
      weights[storage_name(job.layer)] += job.layer.rows * job.layer.cols;
  }
  return *std::ranges::max_element(
      kPresets, {}, [&](const GgufPreset& preset) { return weights[std::string(preset.rest)]; });
}

}  // namespace

std::span<const GgufPreset> all_gguf_presets() { return kPresets; }

const GgufPreset* find_gguf_preset(std::string_view name) {
  std::string wanted = lower(trim(name));
  if (wanted == "q3_k" || wanted == "q4_k" || wanted == "q5_k") wanted += "_m";
  const auto found = std::ranges::find(kPresets, wanted,
                                       [](const GgufPreset& preset) { return lower(preset.name); });
  return found == std::end(kPresets) ? nullptr : found;
}

std::vector<GgufMatrix> gguf_matrices(Plan& plan) {
  std::vector<GgufMatrix> matrices;
  for (auto first = plan.jobs.begin(), end = first; first != plan.jobs.end(); first = end) {
    end = std::find_if(first, plan.jobs.end(),
                       [&](const Job& job) { return job.tensor != first->tensor; });
    if (first->action == Job::Action::Quantize) matrices.emplace_back(first, end);
  }
  return matrices;
}

void set_gguf_type(GgufMatrix matrix, const GgmlType& type) {
  for (Job& job : matrix) {
    job.layer.dtype = type.dtype.value_or(job.layer.dtype);
    job.layer.scheme.reset();
    job.layer.layout = nullptr;
    job.action = store_as(type, job.layer) ? Job::Action::Quantize : Job::Action::Decode;
  }
}

void choose_gguf_types(const Request& request, Plan& plan) {
  const std::vector<GgufMatrix> matrices = gguf_matrices(plan);
  const auto named = named_types(request, matrices, plan);
  const bool is_tied = has_tied_head(plan);
  const size_t values = std::ranges::count_if(
      matrices, [&](GgufMatrix matrix) { return kind_of(matrix[0].tensor, is_tied) == "attn_v"; });
  const Place model = place_in_model(request, plan);
  size_t values_seen = 0;
  for (const GgufMatrix matrix : matrices) {
    const std::string& name = matrix[0].tensor;
    const std::string kind = kind_of(name, is_tied);
    Place place = model;
    if (name.starts_with("blk.")) std::from_chars(&name[4], &name.back(), place.index);
    if (kind == "attn_v") {
      place.index = values_seen++;
      place.count = values;
    }
    const auto by_name = named.find(matrix.data());
    const GgmlType& wanted =
        by_name != named.end() ? *by_name->second : preset_type(*request.preset, kind, place);
    const GgmlType& type = fitting_type(wanted, kind, matrix[0].layer.cols);
    set_gguf_type(matrix, type);
    if (const auto mixed = request.mix.find(matrix[0].layer.name); mixed != request.mix.end()) {
      set_gguf_type(matrix, mixed->second ? *mixed->second->blocks->stored : own_type(matrix));
      continue;
    }
    if (&type == &wanted) continue;
    plan.count_fallback(
        fmt::format("{} in place of {}, whose blocks of {} do not divide {} columns", type.name,
                    wanted.name, wanted.weights, matrix[0].layer.cols));
  }
  const auto has_two_bits = [](const Job& job) {
    return job.layer.scheme && job.layer.scheme->bits == 2;
  };
  if (!model.has_data && std::ranges::any_of(plan.jobs, has_two_bits))
    plan.warnings.emplace_back(
        "the 2-bit types lose much without data; add --method fast or gptq, or --imatrix");
  plan.metadata["general.file_type"] =
      (request.budget ? label_of_mix(matrices) : *request.preset).file_type;
}

}  // namespace bitpress
