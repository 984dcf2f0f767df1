#include "base/error.h"
#include "plan/planners.h"

namespace bitpress {
namespace {

[[noreturn]] void refuse(const Weight& weight, const Format& format, const std::string& cause) {
  fail_tensor(
      weight.path(), weight.name,
      "cannot move to the {} format without loss: {}; `bitpress quantize` can round it again",
      format.name(), cause);
}

Scheme converted_scheme(const Weight& weight, const Format& format, Plan& plan) {
  Scheme scheme = *weight.scheme;
  if (scheme.group_size == kPerRow) scheme.block_rows = 1;  // one scale, repeated for each row
  if (!format.scheme_fault(scheme).empty() && scheme.activations != Activations::Float) {
    scheme.activations = Activations::Float;
    plan.count_fallback("activations are no longer quantized");
  }
  if (const std::string fault = format.scheme_fault(scheme); !fault.empty()) {
    refuse(weight, format,
           fmt::format("it is {}, and the format {}", scheme_name(*weight.scheme), fault));
  }
  scheme.scale_dtype =
      format.scale_dtype(weight, is_float(scheme.scale_dtype) ? scheme.scale_dtype : DType::F32);
  return scheme;
}

void check_module(const Weight& weight, const Layer& layer, const Format& format) {
  if (format.traits().stores_modules && !weight.role.is_linear_module()) {
    refuse(weight, format, fmt::format("runtimes need it in float ({})", weight.role.name()));
  }
  if (const std::string fault = format.shape_fault(layer); !fault.empty())
    refuse(weight, format, "it has " + fault);
  if (format.traits().whole_groups && layer.cols % layer.scheme->group_cols(layer.cols) != 0)
    refuse(weight, format, "its last group is short");
}

void check_fused(const Plan& plan) {
  std::map<std::string, const Job*> first_of_set;
  for (const Job& job : plan.jobs) {
    const std::string set = fused_set_of(job.layer.module());
    if (set.empty() || !job.role.is_linear_module()) continue;
    const Layer& first = first_of_set.emplace(set, &job).first->second->layer;
    if (first.scheme != job.layer.scheme) {
      refuse(*job.source.weight, *plan.format,
             fmt::format("runtimes fuse it with {}, which has another scheme", first.name));
    }
  }
}

}  // namespace

Plan plan_convert(const Source& source, const Format& format) {
  if (source.checkpoint().is_gguf() || &format == &gguf_format()) {
    fail_usage(
        "no other format holds GGUF's blocks, so codes cannot move {} it without loss; `bitpress "
        "quantize` can round them again{}",
        source.checkpoint().is_gguf() ? "out of" : "into",
        source.checkpoint().is_gguf() ? ", and `bitpress dequantize` gives plain weights" : "");
  }
  Plan plan = start_plan(source, "convert");
  plan.format = &format;
  bool any_codes = false;
  for (const Weight& weight : source.weights()) {
    if (!weight.scheme) {
      plan.jobs.push_back(keep_in_float(weight, std::string(weight.role.name())));
      continue;
    }
    any_codes = true;
    const Scheme scheme = converted_scheme(weight, format, plan);
    std::vector<Matrix> matrices = format.traits().stores_modules ? as_modules(weight, source)
                                                                  : std::vector{as_tensor(weight)};
    if (matrices.empty()) refuse(weight, format, "its fused experts cannot be split");
    for (Matrix& matrix : matrices) {
      if (matrix.view.transposed) refuse(weight, format, "its groups run along the other axis");
      if (!matrix.view.is_stored_rows()) refuse(weight, format, "its experts' rows alternate");
      matrix.layer.scheme = scheme;
      check_module(weight, matrix.layer, format);
      plan.jobs.push_back({Job::Action::Recode, std::move(matrix.layer), matrix.view, weight.role});
    }
  }
  if (!any_codes) {
    fail_file(source.checkpoint().location().folder(),
              "is not quantized, so it has no codes to move; use `bitpress {}`",
              source.format_name() == "slidesparse" ? "dequantize" : "quantize");
  }
  if (format.traits().fuses_layers) check_fused(plan);
  split_fused_biases(plan);
  describe(plan, {});
  return plan;
}

namespace {

void set_dtype(Json& config, DType dtype) {
  if (!config.is_object()) return;
  for (const auto& item : config.items()) {
    if (item.key() == "dtype" || item.key() == "torch_dtype") item.value() = torch_name(dtype);
    if (item.key().ends_with("_config")) set_dtype(item.value(), dtype);
  }
}

}  // namespace

Plan plan_dequantize(const Source& source, std::optional<DType> dtype) {
  Plan plan = start_plan(source, "dequantize");
  if (source.format_name() == "plain" && !dtype) {
    plan.warnings.emplace_back("the source is not compressed, so its tensors are only copied");
  }
  for (const Weight& weight : source.weights()) {
    Job& job = plan.jobs.emplace_back(keep_in_float(weight, std::string(weight.role.name())));
    // A 16-bit model keeps a few tensors in F32 because they need it.
    const bool needs_f32 = !weight.layout && weight.dtype == DType::F32 &&
                           source.dtype() != DType::F32 && !weight.role.is_matrix();
    if (dtype && job.action != Job::Action::Omit && is_float(weight.dtype) &&
        weight.dtype != *dtype && !needs_f32 && weight.rows > 0) {
      job.action = Job::Action::Decode;
      job.layer.dtype = *dtype;
    }
  }
  fuse_experts(plan);
  if (dtype) set_dtype(plan.config, *dtype);
  return plan;
}

}  // namespace bitpress
