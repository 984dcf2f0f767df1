#include "budget/plan_budget.h"
#include "codecs/block_types.h"

#include <algorithm>
#include <map>

#include <numeric>

#include "base/error.h"
#include "plan/plan.h"

namespace bitpress {
namespace {

bool holds_whole_groups(const LayerSet& set, const Scheme& scheme) {
  return std::ranges::all_of(set.jobs, [&](const Job* job) {
    const size_t cols = job->layer.cols;
    return cols % (scheme.blocks ? scheme.blocks->stored->weights : scheme.group_cols(cols)) == 0;
  });
}

bool suits_kernels(const LayerSet& set) {
  return std::ranges::all_of(set.jobs, [](const Job* job) {
    return job->layer.rows % 32 == 0 && job->layer.cols % 32 == 0;
  });
}

std::vector<std::optional<Scheme>> schemes_for(const LayerSet& set, const Request& request) {
  std::vector<std::optional<Scheme>> schemes;
  const bool pads = !request.format->traits().whole_groups && request.preset == nullptr;
  if (request.format->traits().has_runtimes && !suits_kernels(set)) return {};
  for (const std::vector<Scheme>& alternatives : request.budget->options) {
    const auto fitting = std::ranges::find_if(alternatives, [&](const Scheme& scheme) {
      return pads || holds_whole_groups(set, scheme);
    });
    if (fitting != alternatives.end()) schemes.emplace_back(*fitting);
  }
  if (request.budget->allows_float) schemes.emplace_back();
  if (schemes.empty()) {
    const Job& job = *set.jobs[0];
    fail_tensor(job.source.weight->path(), job.layer.name,
                "has {} columns, which none of the groups on offer divides; add a scheme such as "
                "{} to --options",
                job.layer.cols,
                request.preset != nullptr
                    ? "IQ4_NL"
                    : fmt::format("W4G{}", std::gcd(job.layer.cols, kGroupSizes[0])));
  }
  return schemes;
}

LayerSet::Option price(const LayerSet& set, const std::optional<Scheme>& scheme,
                       const Format& format) {
  LayerSet::Option option{scheme};
  BitCounter counter(&format);
  for (const Job* job : set.jobs) {
    Layer layer = job->layer;
    layer.scheme = scheme;
    layer.layout = nullptr;
    if (scheme) {
      layer.scheme->scale_dtype = format.scale_dtype(layer, {});
      layer.layout = format.layout(*layer.scheme, !scheme->symmetric);
    }
    counter.add(layer, job->role);
    for (const Field& field : fields_of(layer)) option.bytes += field.bytes();
  }
  option.counted_bytes = counter.bytes();
  return option;
}

// "layers.0.self_attn.q_proj+k_proj+v_proj"
std::string name_of(const LayerSet& set) {
  if (const std::string& last = set.jobs.back()->tensor; !last.empty()) {
    const std::string first = module_of(set.jobs[0]->tensor);
    const std::string other = module_of(last);
    return first == other ? first : first + "+" + other.substr(other.rfind('.') + 1);
  }
  std::string name = set.jobs[0]->layer.module();
  if (set.jobs.size() > 1 && !experts_of(name).empty()) return experts_of(name);
  for (size_t i = 1; i < set.jobs.size(); ++i) {
    const std::string module = set.jobs[i]->layer.module();
    name += "+" + module.substr(module.rfind('.') + 1);
  }
  return name;
}

}  // namespace

std::vector<LayerSet> list_layer_sets(const Plan& plan, const Request& request) {
  std::vector<LayerSet> sets;
  std::map<std::string, size_t> places;
  for (const Job& job : plan.jobs) {
    if (job.action != Job::Action::Quantize || !job.reason.empty()) continue;
    std::string fused = shared_set_of(job.layer.module(), *plan.format);
    if (fused.empty()) fused = job.tensor;
    const auto [place, is_new] =
        places.emplace(fused.empty() ? job.layer.name : fused, sets.size());
    if (is_new) sets.emplace_back();
    sets[place->second].jobs.push_back(&job);
  }
  for (LayerSet& set : sets) {
    set.name = name_of(set);
    for (const std::optional<Scheme>& scheme : schemes_for(set, request))
      set.options.push_back(price(set, scheme, *plan.format));
  }
  return sets;
}

std::vector<LayerSet> without_narrow_options(std::vector<LayerSet> sets) {
  const auto is_narrow = [](const LayerSet::Option& option) {
    return option.scheme && option.scheme->bits < 4;
  };
  for (LayerSet& set : sets) {
    if (!std::ranges::all_of(set.options, is_narrow)) std::erase_if(set.options, is_narrow);
  }
  return sets;
}

}  // namespace bitpress
