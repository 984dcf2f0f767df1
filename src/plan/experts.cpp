// Fused experts come apart in formats that store modules, and some families need them put back.

#include <algorithm>
#include <set>

#include "base/strings.h"
#include "plan/planners.h"

namespace bitpress {
namespace {

using Fusion = Loading::Fusion;

// A job for one fused tensor, or nothing unless every expert has each part, in one shape.
std::optional<Job> stack_experts(const Source& source, const std::string& set,
                                 const std::vector<std::string_view>& projections, bool of_biases) {
  const Fusion fusion = source.family().loading.fusion;
  const bool transposed =
      !of_biases && (fusion == Fusion::InputsFirst || fusion == Fusion::Interleaved);
  Stack stack{.side_by_side = transposed || of_biases ? projections.size() : 1,
              .interleaved = fusion == Fusion::Interleaved};
  const auto find = [&](size_t expert, std::string_view projection) {
    return source.find(set + "." + std::to_string(expert) + "." + std::string(projection) +
                       (of_biases ? ".bias" : ".weight"));
  };
  const Weight* first = find(0, projections[0]);
  size_t experts = 0;
  for (; find(experts, projections[0]) != nullptr; ++experts) {
    for (const std::string_view projection : projections) {
      const Weight* part = find(experts, projection);
      if (part == nullptr || part->shape != first->shape || part->rows == 0) return std::nullopt;
      const TensorView view = TensorView::of(*part);
      stack.parts.push_back(transposed ? view.transpose() : view);
    }
  }
  if (experts == 0) return std::nullopt;

  const bool is_down = projections.size() == 1;
  std::string name = set + (is_down ? ".down_proj" : ".gate_up_proj") + (of_biases ? "_bias" : "");
  if (fusion == Fusion::AsLinears)
    name = set.substr(0, set.rfind('.')) +
           (is_down ? ".output_linear.weight" : ".input_linear.weight");
  const size_t outputs = projections.size() * first->shape[0];
  const Shape shape = of_biases    ? Shape{experts, outputs}
                      : transposed ? Shape{experts, first->cols, outputs}
                                   : Shape{experts, outputs, first->cols};
  Job job{Job::Action::Decode, plain_layer({name, first->dtype, shape}), stack.parts[0],
          first->role};
  job.stack = std::make_shared<const Stack>(std::move(stack));
  return job;
}

}  // namespace

void split_fused_biases(Plan& plan) {
  std::set<std::string> split_up;
  for (const Job& job : plan.jobs) {
    const Weight& weight = *job.source.weight;
    if (weight.role.kind == Role::Kind::FusedExperts && job.layer.shape.size() == 2)
      split_up.insert(weight.name + "_bias");
  }
  const auto follows = [&](const Job& job) { return split_up.contains(job.source.weight->name); };
  if (std::ranges::none_of(plan.jobs, follows)) return;
  std::vector<Job> jobs;
  for (Job& job : plan.jobs) {
    std::vector<Matrix> biases;
    if (follows(job)) biases = as_modules(*job.source.weight, *plan.source);
    for (Matrix& bias : biases)
      jobs.push_back({Job::Action::Decode, std::move(bias.layer), bias.view, job.role, job.reason});
    if (biases.empty()) jobs.push_back(std::move(job));
  }
  plan.jobs = std::move(jobs);
}

void fuse_experts(Plan& plan) {
  const Source& source = *plan.source;
  if (source.family().loading.separate_experts == Loading::SeparateExperts::Load) return;
  std::set<std::string> sets;
  std::set<const Weight*> taken;
  std::map<const Weight*, Job> fused;  // each takes the place of its first part
  for (const Weight& weight : source.weights()) {
    const std::string set = experts_of(weight.name);
    if (set.empty() || !sets.insert(set).second) continue;
    for (const bool of_biases : {false, true}) {
      for (const auto& projections :
           {std::vector<std::string_view>{"gate_proj", "up_proj"}, {"down_proj"}}) {
        std::optional<Job> job = stack_experts(source, set, projections, of_biases);
        if (!job) continue;
        for (const TensorView& part : job->stack->parts) taken.insert(part.weight);
        fused.emplace(job->stack->parts[0].weight, std::move(*job));
      }
    }
  }
  std::vector<Job> jobs;
  for (Job& job : plan.jobs) {
    if (const auto found = fused.find(job.source.weight); found != fused.end()) {
      found->second.layer.dtype = job.layer.dtype;
      jobs.push_back(std::move(found->second));
    } else if (!taken.contains(job.source.weight)) {
      jobs.push_back(std::move(job));
    }
  }
  plan.jobs = std::move(jobs);
}

}  // namespace bitpress
