#include <algorithm>
#include <numeric>
#include <tuple>

#include "base/error.h"
#include "base/strings.h"
#include "plan/choose.h"

namespace bitpress {
namespace {

bool has_whole_groups(const Layer& layer) {
  return layer.cols % layer.scheme->group_cols(layer.cols) == 0;
}

void keep_counted(Choice& choice, const std::string& fault, Plan& plan) {
  choice.keep(kKeptForShape);
  if (choice.role.kind == Role::Kind::Head &&
      (plan.format == nullptr || !choice.role.is_usual_in(plan.format->traits().scope))) {
    fail_tensor(choice.view.weight->path(), choice.layer.name,
                "is asked for, but is {}: it has {}; leave it in float, or try another --format",
                format_shape(choice.layer.shape), fault);
  }
  plan.count_fallback("left in float for " + fault);
}

// One size for the whole model, since some loaders take no other.
void choose_group_size(std::vector<Choice>& choices, Plan& plan) {
  size_t common = kGroupSizes.front();
  const Layer* narrowest = nullptr;
  for (Choice& choice : choices) {
    if (!choice.layer.scheme || choice.names_group_size || has_whole_groups(choice.layer)) continue;
    if (choice.layer.cols % kGroupSizes.back() != 0) {
      keep_counted(choice, "a width that no group size divides", plan);
    } else if (choice.layer.cols % common != 0) {
      common = std::gcd(common, choice.layer.cols);
      narrowest = &choice.layer;
    }
  }
  if (narrowest == nullptr) return;
  for (Choice& choice : choices) {
    if (!choice.layer.scheme || choice.names_group_size) continue;
    choice.layer.scheme->group_size = static_cast<int>(common);
    plan.count_fallback(
        fmt::format("groups of {}, as 128 does not divide {} columns", common, narrowest->cols));
  }
}

void shrink_misfit_groups(std::vector<Choice>& choices, Plan& plan) {
  for (Choice& choice : choices) {
    Layer& layer = choice.layer;
    if (!layer.scheme || choice.names_group_size || has_whole_groups(layer)) continue;
    const size_t size = std::gcd<size_t>(layer.cols, layer.scheme->group_size);
    if (size < kGroupSizes.back()) {
      keep_counted(choice, "a width that no group size divides", plan);
      continue;
    }
    plan.count_fallback(fmt::format("groups of {}, as {} does not divide {} columns", size,
                                    layer.scheme->group_size, layer.cols));
    layer.scheme->group_size = static_cast<int>(size);
  }
}

void check_group_size(const std::vector<Choice>& choices) {
  std::vector<std::string> misfits;
  const Choice* first = nullptr;
  size_t common = kGroupSizes.front();
  for (const Choice& choice : choices) {
    if (!choice.layer.scheme) continue;
    common = std::gcd(common, choice.layer.cols);
    if (has_whole_groups(choice.layer)) continue;
    if (first == nullptr) {
      first = &choice;
    } else {
      misfits.push_back(choice.layer.name);
    }
  }
  if (first == nullptr) return;
  std::vector<size_t> fitting;
  std::copy_if(kGroupSizes.begin(), kGroupSizes.end(), std::back_inserter(fitting),
               [&](size_t size) { return size <= common; });
  std::string way_out = fmt::format("use --group-size {}", fmt::join(fitting, " or "));
  if (fitting.empty()) way_out = "no usual group size fits, so keep such layers with --ignore";
  if (first->layer.scheme->block_rows > 1) way_out = "use --scheme FP8_DYNAMIC";
  fail_tensor(first->view.weight->path(), first->layer.name,
              "has {} columns, which {} does not divide{}; {}", first->layer.cols,
              first->layer.scheme->group_size,
              misfits.empty() ? "" : fmt::format(" (likewise {})", list_some(misfits, 2)), way_out);
}

// Float beats any scheme, then more bits, then smaller groups.
auto precision(const Layer& layer) {
  if (!layer.scheme) return std::tuple(32, 0, true);
  return std::tuple(layer.scheme->bits, -static_cast<int>(layer.scheme->group_cols(1 << 30)),
                    !layer.scheme->symmetric);
}

void unify_fused(const Format& format, std::vector<Choice>& choices, Plan& plan) {
  std::map<std::string, std::vector<Choice*>> sets;
  for (Choice& choice : choices) {
    const std::string set = shared_set_of(choice.layer.module(), format);
    if (!set.empty() && choice.role.is_linear_module()) sets[set].push_back(&choice);
  }
  std::vector<std::string> raised;
  for (const auto& [name, members] : sets) {
    const Choice& best = **std::max_element(
        members.begin(), members.end(),
        [](Choice* a, Choice* b) { return precision(a->layer) < precision(b->layer); });
    for (Choice* choice : members) {
      if (choice->layer.scheme == best.layer.scheme) continue;
      choice->layer.scheme = best.layer.scheme;
      choice->reason = "fused with a layer in float";
      raised.push_back(choice->layer.module());
    }
  }
  if (raised.empty()) return;
  plan.count_fallback("took the more precise scheme of a fused partner", raised.size());
  plan.warnings.push_back(fmt::format(
      "runtimes fuse layers that were given different schemes, so these take their partner's: {}",
      list_some(raised)));
}

}  // namespace

void fit_schemes(const Request& request, std::vector<Choice>& choices, Plan& plan) {
  const Format& format = *request.format;
  const Format::Traits& traits = format.traits();
  for (Choice& choice : choices) {
    const Layer& layer = choice.layer;
    if (!layer.scheme) continue;
    if (traits.stores_modules && layer.shape.size() != 2) {
      fail_tensor(choice.view.weight->path(), layer.name,
                  "holds fused experts {} in an arrangement that cannot be split; keep them with "
                  "--ignore experts, or use --format groupwise-int",
                  format_shape(layer.shape));
    }
    // A group size that was asked for and does not fit is refused below.
    const std::string fault = format.shape_fault(layer);
    if (!fault.empty() && (has_whole_groups(layer) || !request.names_group_size)) {
      keep_counted(choice, fault, plan);
    }
  }
  if (traits.whole_groups && !request.names_group_size)
    (traits.mixes_groups ? shrink_misfit_groups : choose_group_size)(choices, plan);
  if (traits.fuses_layers || traits.stacks_experts) unify_fused(format, choices, plan);
  if (traits.whole_groups) check_group_size(choices);
  for (Choice& choice : choices) {
    if (choice.layer.scheme)
      choice.layer.scheme->scale_dtype = format.scale_dtype(choice.layer, {});
  }
}

}  // namespace bitpress
