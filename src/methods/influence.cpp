// To second order, an error E in a layer's weights costs a KL of <G, E>^2 / 2, on average over the
// gradients G for tokens that the model draws. Rows' errors are about independent, so each row's
// product is squared by itself, which leaves far less noise.

#include <unistd.h>

#include <cmath>

#include "base/error.h"
#include "base/strings.h"
#include "base/user_cache.h"
#include "calibrate/algebra.h"
#include "calibrate/backward.h"
#include "calibrate/calibration_set.h"
#include "containers/fingerprint.h"
#include "engine/generator.h"
#include "methods/methods.h"

namespace bitpress {
namespace {

void add_influence(const StepBack& step, Influence& influence) {
  const Model& model = step.store.model();
  Device& device = model.device();
  std::map<std::string, Job> probes;
  BlockJobs jobs;
  for (const auto& [module, linear] : model.outline(step.block).linears()) {
    Job& job = probes[module] = {Job::Action::Quantize, linear.matrix->layer, linear.matrix->view};
    job.layer.scheme = probe_scheme(job.layer.cols);
    jobs[module] = &job;
  }
  Block block(step.store, step.block, jobs, step.inputs, step.inputs, step.inputs);
  block.on_batch = step.on_batch;
  uncorrected_gptq(block);

  std::map<std::string, Var> weights;
  for (auto& [module, target] : block.targets) {
    if (!target.fitted.values) continue;
    target.fitted.codes = {};
    const Tensor source = block.source_weight(module);
    device.add_to(target.fitted.values, source, -1);  // now the errors
    block.use(module, weights[module] = Var(source, true));
  }
  const double share = 0.25 / (step.inputs.shape().sequences * step.inputs.shape().length);
  const auto add_squares = [&] {
    for (const auto& [module, weight] : weights) {
      const Tensor gradient = weight.take_gradient();
      if (!gradient) continue;
      const Target& target = block.targets.at(module);
      double kl = 0;
      for (const double dot : device.to_host(row_dots(device, gradient, target.fitted.values)))
        kl += share * dot * dot;
      if (!std::isfinite(kl)) fail_not_finite(model);
      const std::string& name = target.job->layer.name;
      influence[name] += kl;
      if (const std::string& fused = target.job->source.weight->name; fused != name)
        influence[fused] += kl;
    }
  };
  Ops ops(device, Precision::Fast);
  step.each_batch(
      ops,
      [&](const Batch& batch, const Var& input) {
        return model.run_block(step.block, {ops, block.ours.weights, batch}, input);
      },
      add_squares);
}

// Empty if the text is damaged.
Influence parse_influence(const std::string& text) {
  try {
    Influence influence;
    const Json json = parse_json(text, {});
    for (const auto& item : json.items()) influence[item.key()] = item.value().get<double>();
    return influence;
  } catch (const std::exception&) {
    return {};
  }
}

fs::path folder_with_room(uint64_t bytes) {
  for (const fs::path& folder : {cache_folder(), fs::temp_directory_path()}) {
    std::error_code error;
    fs::create_directories(folder, error);
    if (!error && access(folder.c_str(), W_OK) == 0 && fs::space(folder).available > bytes)
      return folder;
  }
  fail("weighing the layers needs {} of disk for a while; make room, or set XDG_CACHE_HOME",
       format_bytes(bytes));
}

// The model and the text of a measurement.
struct Subject {
  Subject(const Source& source, const Calibration& settings, const RunOptions& run)
      : device(open_device(run)),
        model(source, *device),
        rehearsal(model, run, true),
        sample(rehearsal, settings, run),
        shape(measured_part(sample.shape())) {
    Fingerprint key;
    key.add(fmt::format("{} {} {} {}", version(), shape.sequences, shape.length, settings.seed));
    key.add(source.checkpoint());
    if (device->is_gpu()) key.add("gpu");
    key.add(settings.id_bytes());
    key.add(fmt::format("{}", fmt::join(opening_ids(model), " ")));
    cache_name = "influence/" + key.hex() + ".json";
    influence = parse_influence(read_cached(cache_name).value_or("{}"));
  }

  bool needs_work() const { return model.has_head() && influence.empty(); }

  // Also reserves the memory.
  Forecast forecast() {
    Influence unused;
    Cost weighing =
        forward_and_back_cost(sample, [&](const StepBack& step) { add_influence(step, unused); });
    weighing.host_bytes = model.outline(model.blocks() - 1).bytes_on(shape_device()) / 4;  // codes
    const Cost text = sample.cost();
    Cost all = text;
    rehearsal.reserve(all.then(weighing), "lower --context, or ");
    return {{{kWritingText, text.seconds}, {kWeighing, weighing.seconds}},
            rehearsal.process_bytes(all)};
  }

  std::unique_ptr<Device> device;
  Model model;
  Rehearsal rehearsal;
  CalibrationSet sample;
  HiddenStates::Shape shape;
  std::string cache_name;
  Influence influence;
};

}  // namespace

Forecast influence_forecast(const Source& source, const Calibration& settings,
                            const RunOptions& run) {
  Subject subject(source, settings, run);
  return subject.needs_work() ? subject.forecast() : Forecast();
}

Influence measure_influence(const Source& source, const Calibration& settings,
                            const RunOptions& run) {
  Subject subject(source, settings, run);
  Influence& influence = subject.influence;
  if (!subject.needs_work()) return influence;
  subject.forecast();
  forward_and_back(subject.model, subject.sample,
                   folder_with_room(backward_disk_bytes(subject.model, subject.shape)),
                   settings.seed, run,
                   [&](const StepBack& step) { add_influence(step, influence); });
  Json json = Json::object();
  for (const auto& [layer, kl] : influence) append(json, layer, kl);
  write_cached(subject.cache_name, dump_json(json), "the layers' sensitivity", run);
  return influence;
}

}  // namespace bitpress
