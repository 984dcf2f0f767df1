#include "plan/input_scales.h"

#include <cmath>

#include "base/error.h"
#include "codecs/e2m1.h"
#include "source/input_scale.h"

namespace bitpress {

void spare_unreached_layers(std::vector<Choice>& choices, Plan& plan) {
  for (Choice& choice : choices) {
    std::optional<Scheme>& scheme = choice.layer.scheme;
    if (!scheme || scheme->activations != Activations::Static ||
        (choice.role.tower == Role::Tower::Text && in_numbered_block(choice.layer.name)))
      continue;
    scheme->activations = is_fp8(*scheme) ? Activations::PerToken : Activations::Float;
    scheme->block_rows = 1;
    plan.count_fallback(scheme_name(*scheme) + ", as no calibration text reaches its inputs");
  }
}

void add_input_scales(Plan& plan) {
  for (size_t i = 0, count = plan.jobs.size(); i < count; ++i) {
    const Job& owner = plan.jobs[i];
    const std::optional<Scheme>& scheme = owner.layer.scheme;
    if (!scheme || scheme->activations != Activations::Static) continue;
    const std::string module = owner.layer.module();
    const bool is_global = scheme->codec->has_global_scale;
    Job job{Job::Action::Measure,
            plain_layer({module + std::string(is_global ? kInputGlobalScale : kInputScale),
                         is_global ? DType::F32 : scheme->scale_dtype,
                         {1}}),
            TensorView::of(*owner.source.weight),
            {Role::Kind::ActivationScale},
            "scale for a layer's inputs"};
    if (owner.action == Job::Action::Recode) {
      job.action = Job::Action::Decode;
      job.stack = std::make_shared<Stack>(
          Stack{.constants = {read_input_scale(*plan.source, module, *scheme)}});
    } else if (plan.source->family().options.empty()) {
      fail_file(plan.source->checkpoint().config_path(),
                "is of a model that bitpress cannot run, and {} needs its inputs measured; use "
                "--scheme {}",
                scheme_name(*scheme), is_global ? "NVFP4A16" : "FP8_DYNAMIC");
    }
    plan.jobs.push_back(std::move(job));
  }
}

bool is_input_scale(const Job& job) {
  return job.layer.name.ends_with(kInputScale) || job.layer.name.ends_with(kInputGlobalScale);
}

float activation_scale(const Job& job, float largest) {
  if (!job.layer.name.ends_with(kInputGlobalScale))
    return std::max(largest / kFp8Levels.high, 1e-5F);
  const float scale = kFp8Levels.high * kE2M1Levels.high / largest;
  return std::isnormal(scale) ? scale : 1;
}

}  // namespace bitpress
