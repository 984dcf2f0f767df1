#include "plan/choose.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "families/mlx_architecture.h"
#include "plan/embedding.h"

namespace bitpress {
namespace {

// A head that exists only as the embedding.
bool is_unstored_head(const Choice& choice) {
  return choice.role.kind == Role::Kind::Head && choice.view.weight->role.kind != Role::Kind::Head;
}

std::vector<Choice> list_choices(const Source& source, const Format& format) {
  std::vector<Choice> choices;
  for (const Weight& weight : source.weights()) {
    if (!weight.role.is_matrix()) continue;
    std::vector<Matrix> matrices;
    if (format.traits().stores_modules) matrices = as_modules(weight, source);
    if (matrices.empty()) matrices.push_back(as_tensor(weight));
    for (Matrix& matrix : matrices) choices.push_back({std::move(matrix), weight.role});
  }
  const Weight* embedding = source.tied_embedding();
  if (embedding != nullptr && source.find("lm_head.weight") == nullptr) {
    choices.push_back({as_tensor(*embedding), {Role::Kind::Head}});
    choices.back().layer.name = "lm_head.weight";
  }
  return choices;
}

bool matches(const Pattern& pattern, const Choice& choice) {
  const std::string& source_name = choice.view.weight->name;
  return pattern.matches(choice.layer.name) ||
         (source_name != choice.layer.name && !is_unstored_head(choice) &&
          pattern.matches(source_name));
}

bool can_compress(const Choice& choice, const Format& format) {
  const Format::Traits& traits = format.traits();
  return !traits.stores_modules || choice.role.is_linear_module() ||
         choice.role.is_usual_in(traits.scope);
}

[[noreturn]] void refuse_role(const Choice& choice, const Format& format,
                              const std::string& asker) {
  fail_tensor(
      {}, choice.layer.name,
      "({}) is asked for by {}, but no runtime loads it compressed in the {} format; leave it "
      "out, or use --format groupwise-int",
      choice.role.name(), asker, format.name());
}

// An entry of a recipe is not amiss if it has a runtime's name for a module.
void add_runtime_names(const Loading& loading, std::vector<std::string>& modules) {
  for (size_t i = 0, count = modules.size(); i < count; ++i) {
    if (!loading.renames.empty()) modules.push_back(renamed(modules[i], loading.renames));
  }
  for (size_t i = 0, count = modules.size(); i < count; ++i) {
    for (std::string& fused : fused_names_of(modules[i])) modules.push_back(std::move(fused));
  }
  for (const std::string_view module : split(loading.other_linears, ' '))
    modules.emplace_back(module);
}

void apply_recipe(const Request& request, std::vector<Choice>& choices, Plan& plan) {
  const Source& source = *plan.source;
  std::vector<std::string> modules;
  const bool names_experts = names_projections(request.recipe.format, source.family());
  for (const Choice& choice : choices) {
    const std::string& name = choice.layer.name;
    modules.push_back(source.config_name(names_experts ? module_of(with_named_projections(name))
                                                       : choice.layer.module()));
  }
  for (const Weight& weight : source.weights())
    modules.push_back(source.config_name(weight.module()));
  if (!request.recipe.rules.empty()) add_runtime_names(source.family().loading, modules);
  const Recipe::Verdicts verdicts = request.recipe.judge(modules);
  if (!verdicts.unused_keys.empty()) {
    plan.warnings.push_back(
        fmt::format("the model lacks the layers of {} of the recipe's entries: {}",
                    verdicts.unused_keys.size(), list_some(verdicts.unused_keys)));
  }
  plan.warn_of_ignored_keys(request.recipe.ignored_keys);
  std::vector<std::string> spared;
  for (size_t i = 0; i < choices.size(); ++i) {
    Choice& choice = choices[i];
    const Verdict& verdict = verdicts.of_modules[i];
    const bool usual =
        (choice.role.is_usual_in(request.format->traits().scope) && !is_unstored_head(choice)) ||
        (choice.role.kind == Role::Kind::AdaLn && request.quantize_adaln);
    const bool asked = verdict.by == Verdict::By::Name ||
                       (verdict.by == Verdict::By::Pattern && choice.role.kind == Role::Kind::Head);
    const bool by_flag = choice.role.kind == Role::Kind::AdaLn && request.quantize_adaln &&
                         !request.recipe.quantize_adaln;
    if (by_flag || (verdict.scheme && (usual || asked))) {
      if (!can_compress(choice, *request.format) &&
          !is_packable_embedding(choice, *request.format, source))
        refuse_role(choice, *request.format, "the recipe");
      choice.layer.scheme = request.with_flags(verdict.scheme.value_or(request.recipe.scheme));
      choice.names_group_size = verdict.names_group_size;
    } else {
      choice.keep(usual ? "recipe" : std::string(choice.role.name()));
      if (verdict.scheme && verdict.by == Verdict::By::Pattern) spared.push_back(choice.layer.name);
    }
  }
  if (!spared.empty()) {
    plan.warnings.push_back(
        "the recipe's patterns match layers that stay in float unless named in full: " +
        list_some(spared));
  }
}

void check_matches_some_weight(const Pattern& pattern, const Source& source) {
  const auto& weights = source.weights();
  if (std::none_of(weights.begin(), weights.end(),
                   [&](const Weight& weight) { return pattern.matches(weight.name); })) {
    fail_unmatched(pattern);
  }
}

void apply_include(const Pattern& pattern, const Request& request, std::vector<Choice>& choices,
                   const Source& source) {
  const Choice* refused = nullptr;
  bool used = false;
  for (Choice& choice : choices) {
    if (!matches(pattern, choice)) continue;
    if (!can_compress(choice, *request.format)) {
      refused = &choice;
      continue;
    }
    if (!choice.layer.scheme) choice.layer.scheme = request.with_flags(request.recipe.scheme);
    used = true;
  }
  if (used) return;
  // Only by a pattern of its own, so that a wide one does not take it along.
  for (Choice& choice : choices) {
    if (!is_packable_embedding(choice, *request.format, source) || !matches(pattern, choice))
      continue;
    if (!choice.layer.scheme) choice.layer.scheme = request.with_flags(request.recipe.scheme);
    return;
  }
  if (refused != nullptr) refuse_role(*refused, *request.format, pattern.label());
  check_matches_some_weight(pattern, source);
  fail_usage("{} matches no matrix; norms, biases and convolutions always stay", pattern.label());
}

void apply_ignore(const Pattern& pattern, std::vector<Choice>& choices, const Source& source) {
  bool used = false;
  for (Choice& choice : choices) {
    if (!matches(pattern, choice)) continue;
    if (choice.layer.scheme) choice.keep(pattern.label());
    used = true;
  }
  if (!used) check_matches_some_weight(pattern, source);
}

// mlx-lm would decode such a layer as it loads, split it, and round the parts again.
void keep_split_latents(std::vector<Choice>& choices, const Source& source) {
  const MlxArchitecture& architecture = *mlx_architecture_for(source.family().model_type);
  for (Choice& choice : choices) {
    if (is_split_by_mlx(architecture, choice.layer.name)) choice.keep("split by mlx-lm");
  }
}

}  // namespace

std::vector<Choice> choose_schemes(const Request& request, Plan& plan) {
  std::vector<Choice> choices = list_choices(*plan.source, *request.format);
  apply_recipe(request, choices, plan);
  for (const Pattern& pattern : request.include)
    apply_include(pattern, request, choices, *plan.source);
  for (const Pattern& pattern : request.ignore) apply_ignore(pattern, choices, *plan.source);
  if (request.format == &mlx_format()) keep_split_latents(choices, *plan.source);
  for (Choice& choice : choices) {
    const auto chosen = request.mix.find(choice.layer.name);
    if (chosen == request.mix.end()) continue;
    choice.layer.scheme = chosen->second;
    choice.reason = "left in float by the budget";
  }
  check_packed_embedding(request, choices, *plan.source);
  return choices;
}

}  // namespace bitpress
