#include "bitpress/compress.h"

#include "api/tally.h"
#include "base/run.h"
#include "base/stopwatch.h"
#include "budget/plan_budget.h"
#include "calibrate/calibrator.h"
#include "calibrate/influence.h"
#include "pipeline/execute.h"
#include "plan/planners.h"

namespace bitpress {
namespace {

// What every writer does around its own planner.
Summary write(const std::string& model, const std::string& component, const fs::path& target,
              const WriteOptions& options, const std::function<Plan(const Source&)>& make_plan) {
  return with_file_errors([&] {
    const Stopwatch stopwatch;
    check_device(options);
    // The output is checked before a download, and again once the source's folder is known.
    Output output(target, model, options.overwrite);
    const std::unique_ptr<Source> source = open_source(model, component, options);
    const Location& location = source->checkpoint().location();
    if (location.lone_file.empty() || !location.side_files.empty())
      Output(target, location.root, options.overwrite).check_space(0);

    Plan plan = make_plan(*source);
    lay_out(plan, options.max_shard_size, model, target.string());
    Summary summary = summarize(plan, options.dry_run);
    summary.source = model;
    summary.output = target.string();
    summary.dry_run = options.dry_run;
    const auto add_fallbacks = [&](const std::vector<Fallback>& more) {
      summary.fallbacks.insert(summary.fallbacks.end(), more.begin(), more.end());
    };
    std::optional<Calibrator> calibrator;
    std::function<void(const Draft&)> prepare;
    if (plan.calibration) {
      add_fallbacks(calibrator.emplace(plan, options).planned_fallbacks());
      summary.calibration = calibrator->description();
      prepare = [&](const Draft& draft) { add_fallbacks(calibrator->run(draft)); };
    }
    output.check_space(summary.output_bytes + (calibrator ? calibrator->scratch_bytes() : 0));
    for (const std::string& warning : summary.warnings) warn(options, warning);
    if (!options.dry_run) summary.resumed_bytes = execute(plan, output, options, prepare);
    summary.seconds = stopwatch.seconds();
    return summary;
  });
}

}  // namespace

Summary quantize(const std::string& model, const fs::path& output, const QuantizeOptions& options) {
  const Request request = read_request(options);
  // A recipe's component means nothing to a model that is no pipeline.
  const bool use_recipes = options.component.empty() &&
                           (!fs::exists(model) || fs::exists(fs::path(model) / "model_index.json"));
  return write(
      model, use_recipes ? request.recipe.component : options.component, output, options,
      [&](const Source& source) {
        if (!request.budget) return plan_quantize(source, request);
        std::function<Influence()> measure;
        if (needs_data(request.method))
          measure = [&] { return measure_influence(source, *request.calibration, options); };
        return plan_budget(
            source, request, options,
            [&](Plan& plan) { lay_out(plan, options.max_shard_size, model, output.string()); },
            measure);
      });
}

Summary sparsify(const std::string& model, const fs::path& output, const SparsifyOptions& options) {
  const SparseSettings settings = read_request(options);
  std::optional<Calibration> calibration = read_calibration(options, settings.mode);
  if (calibration) calibration->seed = settings.seed;  // which may be a recipe's
  return write(model, options.component, output, options, [&](const Source& source) {
    Plan plan = plan_sparsify(source, settings, options.ignore);
    plan.calibration = calibration;
    return plan;
  });
}

Summary dequantize(const std::string& model, const fs::path& output,
                   const DequantizeOptions& options) {
  const std::optional<DType> dtype = parse_float_name(options.dtype);
  if (!dtype && !options.dtype.empty()) {
    fail_usage("there is no dtype \"{}\"; use bf16, f16 or f32", options.dtype);
  }
  return write(model, options.component, output, options,
               [&](const Source& source) { return plan_dequantize(source, dtype); });
}

Summary convert(const std::string& model, const fs::path& output, const ConvertOptions& options) {
  const Format& format = format_named(options.format);
  return write(model, options.component, output, options,
               [&](const Source& source) { return plan_convert(source, format); });
}

}  // namespace bitpress
