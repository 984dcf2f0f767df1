#include "calibrate/calibrator.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/run.h"
#include "base/strings.h"
#include "calibrate/statistics.h"

namespace bitpress {
namespace {

constexpr const char* kOutside =
    "it is not stored as a linear layer of a block that text passes through";

// Both models start from the embedding's output.
fs::path states_file(const fs::path& folder, std::string_view side, size_t block) {
  return folder / fmt::format("{}-{}.f32", block == 0 ? "both" : side, block);
}

void run_all(Block& block, Block::Side& side, HiddenStates& outputs,
             const Pass::Observer& observer = {}) {
  Ops ops(block.device(), Precision::Fast);
  for (const std::vector<size_t>& batch : batches_of(outputs.shape())) {
    const Var states = block.run(side, ops, batch, Block::From::AfterAttention, observer);
    outputs.put(batch[0], checked_states(block.model, block.index, states.value()));
  }
  outputs.file().sync();
}

}  // namespace

Calibrator::Calibrator(const Plan& plan, const RunOptions& run)
    : plan_(plan),
      method_(*plan.method),
      settings_(*plan.calibration),
      run_(run),
      device_(open_device(run)),
      model_(*plan.source, *device_),
      sample_(model_, settings_, method_.footprint, run),
      shape_(sample_.shape()),
      layers_(model_.blocks()),
      cache_scales_(model_.blocks()) {
  if (shape_.sequences < sample_.sequences_asked_for() &&
      (settings_.samples || !(settings_.is_builtin || method_.runs_once))) {
    warn(run, fmt::format("{} fills only {} of {} tokens, and not {}; more text would lose less",
                          settings_.text_name(), count_of(shape_.sequences, "sample"),
                          shape_.length, sample_.sequences_asked_for()));
  }
  assign_jobs();
  if (method_.final_stage != nullptr) final_stage_ = method_.final_stage(model_, layers_, sample_);
}

void Calibrator::assign_jobs() {
  std::map<std::string, const Job*> waiting;
  for (const Job& job : plan_.jobs) {
    const bool is_fitted =
        plan_.sparse ? job.layer.sparsity.has_value() : job.action == Job::Action::Quantize;
    if (job.action == Job::Action::Measure || (is_fitted && method_.needs_data()))
      waiting[job.layer.name] = &job;
  }
  for (size_t block = 0; block < model_.blocks(); ++block) {
    const std::string& prefix = model_.outline(block).prefix();
    for (auto next = waiting.lower_bound(prefix);
         next != waiting.end() && next->first.starts_with(prefix);) {
      const Job& job = *next->second;
      const std::string name = job.layer.module().substr(prefix.size());
      const auto& linears = model_.outline(block).linears();
      // A format may store a layer transposed, or many experts as one matrix.
      const bool is_module = linears.contains(name) &&
                             linears.at(name).matrix->view.transposed == job.source.transposed;
      if (!is_module && job.action != Job::Action::Measure) {
        ++next;
        continue;
      }
      (is_module ? layers_ : cache_scales_)[block][name] = &job;
      blocks_ = block + 1;
      next = waiting.erase(next);
    }
  }
  outside_ = waiting.size();
  if (blocks_ > 0) return;
  fail_file(
      plan_.source->checkpoint().location().folder(),
      "no tensor can be calibrated, as for each {}; use a method without data, or another --format",
      kOutside);
}

std::optional<Sensitivity> Calibrator::sensitivity(const fs::path& scratch) const {
  if (method_.needs != Method::Needs::ModelGradients || !model_.has_head()) return std::nullopt;
  return Sensitivity(model_, scratch / "sensitivity");
}

uint64_t Calibrator::scratch_bytes() const {
  const std::optional<Sensitivity> weighed = sensitivity({});
  return (method_.runs_once ? 2 : 4) * shape_.sequences * shape_.sequence_bytes() +
         (weighed ? weighed->disk_bytes(shape_) : 0) +
         (final_stage_ ? final_stage_->disk_bytes() : 0);
}

Fallback Calibrator::fallback(const std::string& reason, uint64_t count) const {
  return {
      fmt::format("{} in place of {}, as {}", method_.without_data().name, method_.name, reason),
      count};
}

std::string Calibrator::description() const {
  const std::string steps =
      settings_.iters ? fmt::format("; {} of {} for each block", count_of(*settings_.iters, "step"),
                                    count_of(*settings_.batch, "window"))
                      : "";
  return fmt::format("{} of {} tokens from {}{}{}; {} of disk while it runs",
                     count_of(shape_.sequences, "window"), shape_.length, settings_.text_name(),
                     steps, final_stage_ ? fmt::format(", then {}", final_stage_->activity()) : "",
                     format_bytes(scratch_bytes()));
}

std::vector<Fallback> Calibrator::planned_fallbacks() const {
  std::vector<Fallback> fallbacks;
  if (outside_ > 0) fallbacks.push_back(fallback(kOutside, outside_));
  if (method_.needs == Method::Needs::ModelGradients && !model_.has_head()) {
    fallbacks.push_back(
        {fmt::format("{} without the stages that need the model's predictions, as it has no head",
                     method_.name)});
    for (const BlockJobs& jobs : layers_) fallbacks.back().count += jobs.size();
  }
  uint64_t untuned = 0;
  for (const BlockJobs& jobs : layers_) {
    for (const auto& [module, job] : jobs)
      untuned += method_.needs == Method::Needs::ModelGradients && !plan_.sparse &&
                 !has_free_scales(*job->layer.scheme);
  }
  if (untuned > 0)
    fallbacks.push_back(
        {fmt::format(
             "{} without its tuning, which takes only integer weights with float activations",
             method_.name),
         untuned});
  return fallbacks;
}

void Calibrator::start(const fs::path& scratch) const {
  fs::remove_all(scratch);
  fs::create_directories(scratch);
  HiddenStates states(*device_, states_file(scratch, "", 0), shape_, true);
  sample_.embed(states);
  states.file().sync();
  if (const auto weighed = sensitivity(scratch)) weighed->measure(sample_, settings_.seed, run_);
  if (final_stage_) final_stage_->start(scratch, settings_.seed, run_);
}

void Calibrator::do_block(size_t index, const PartialOutput& output,
                          const std::function<void()>& on_batch, Counts& fallbacks) const {
  const auto states = [&](std::string_view side, size_t block) {
    return HiddenStates(*device_, states_file(output.scratch, side, block), shape_, block > index);
  };
  const HiddenStates source_inputs = states("source", index);
  const bool runs_ours = method_.needs_data() && !method_.runs_once;
  const HiddenStates our_inputs = states(runs_ours ? "ours" : "source", index);
  HiddenStates wanted = states("source", index + 1);
  Block block(model_, index, layers_[index], source_inputs, our_inputs, wanted);
  block.on_batch = on_batch;
  const std::optional<Sensitivity> weighed = sensitivity(output.scratch);
  if (weighed) block.sensitivity = &*weighed;

  std::map<std::string, float> largest;
  run_all(block, block.source, wanted, [&](const Pass::LayerInput& seen) {
    if (cache_scales_[index].contains(seen.module))
      largest[seen.module] =
          std::max(largest[seen.module], largest_in(*device_, seen.input.value()));
    if (method_.runs_once) add_energies(block, seen);
    return true;
  });

  for (const auto& [name, job] : cache_scales_[index])
    output.write(*job, {.values = {std::max(largest[name] / 448, 1e-5F)}});
  if (!method_.needs_data()) return;

  if (!block.targets.empty()) method_.fit(block, settings_);
  if (final_stage_) final_stage_->keep(block, output.scratch);
  for (auto& [module, target] : block.targets) {
    Fitted& fitted = target.fitted;
    if (fitted.codes.rows > 0) {
      output.write(*target.job, {.tile = std::move(fitted.codes)});
    } else if (fitted.values) {
      output.write(*target.job, {.values = device_->to_host(fitted.values)});
    } else {
      ++fallbacks[target.fallback];
    }
  }
  if (index + 1 == blocks_ || !runs_ours) return;
  HiddenStates our_outputs = states("ours", index + 1);
  run_all(block, block.ours, our_outputs);
}

std::vector<Fallback> Calibrator::run(const PartialOutput& output) {
  const fs::path record = output.scratch / kProgressFile;
  size_t done = 0;
  Counts counts;
  const Json progress = Json::parse(fs::exists(record) ? read_file(record) : "", nullptr, false);
  if (progress.is_object()) {
    done = int_member(progress, "blocks").value_or(0);
    for (const auto& item : member(progress, "fallbacks").items())
      counts[item.key()] = item.value();
  } else {
    start(output.scratch);
  }

  Meter meter(run_, "calibrating", blocks_, "blocks", done);
  for (size_t index = done; index < blocks_; ++index) {
    do_block(
        index, output, [&] { meter.advance(0); }, counts);
    output.sync();
    replace_file(record, Json{{"blocks", index + 1}, {"fallbacks", counts}}.dump());
    File(output.scratch, File::Mode::Read).sync();
    for (const std::string_view side : {"source", "ours"})
      fs::remove(states_file(output.scratch, side, index));
    meter.advance(1);
  }
  if (final_stage_) final_stage_->run(output, run_);
  std::vector<Fallback> fallbacks;
  for (const auto& [reason, count] : counts) fallbacks.push_back(fallback(reason, count));
  return fallbacks;
}

}  // namespace bitpress
