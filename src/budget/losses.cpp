#include "budget/plan_budget.h"

#include <algorithm>
#include <numeric>

#include "base/run.h"
#include "base/strings.h"
#include "base/thread_pool.h"
#include "codecs/block_types.h"
#include "codecs/cast.h"
#include "source/reader.h"
#include "stream/worker.h"

namespace bitpress {
namespace {

// What a relative error in a layer usually costs, whatever the layer's size. docs/budgets.md says
// where the figures come from.
double usual_cost(const Job& job, const LayerSet& set, const Source& source) {
  constexpr std::pair<std::string_view, double> kByName[] = {
      {"q_proj", 0.2},    {"k_proj", 0.5},  {"v_proj", 1.3},   {"o_proj", 0.3},
      {"gate_proj", 1.0}, {"up_proj", 1.3}, {"down_proj", 1.3}};
  if (job.role.kind == Role::Kind::Head || job.source.weight == source.tied_embedding())
    return 3.0 * source.family().layers.value_or(32);
  if (job.role.tower != Role::Tower::Text) return 0.3;
  const std::string module = job.layer.module();
  double cost = 1;
  for (const auto& [leaf, figure] : kByName) cost = module.ends_with(leaf) ? figure : cost;
  const bool is_one_expert = !experts_of(module).empty() && set.jobs.size() > 3;
  return is_one_expert ? cost * 3 / set.jobs.size() : cost;
}

// For each scheme, from a few tiles that are spread over the layer.
std::vector<double> relative_errors(const Job& job,
                                    const std::vector<std::optional<Scheme>>& schemes,
                                    Effort effort) {
  const Layer& layer = job.layer;
  const size_t tiles = ceil_div(layer.rows, kTileRows);
  const size_t taken = std::min<size_t>(ceil_div(tiles, 32), 4);
  std::vector<double> errors(schemes.size());
  double squares = 0;
  Job trial = job;
  trial.layer.order = nullptr;
  ViewReader reader;
  Tile tile;
  std::vector<float> decoded(layer.cols);
  for (size_t i = 0; i < taken; ++i) {
    const size_t first = (2 * i + 1) * tiles / (2 * taken) * kTileRows;
    const size_t rows = std::min(kTileRows, layer.rows - first);
    reader.open(job.source, first + rows);
    const float* values = reader.floats(first, rows);
    for (size_t k = 0; k < rows * layer.cols; ++k) squares += double{values[k]} * values[k];
    for (size_t s = 0; s < schemes.size(); ++s) {
      if (!schemes[s]) continue;
      trial.layer.scheme = schemes[s];
      trial.layer.scheme->scale_dtype = DType::F32;
      round_or_fail(trial, {values, DType::F32, rows, layer.cols, layer.cols * sizeof(float)},
                    {schemes[s]->blocks != nullptr ? Effort::Search : effort}, tile);
      for (size_t r = 0; r < rows; ++r) {
        decode_row(tile, r, decoded.data());
        errors[s] += std::transform_reduce(
            decoded.begin(), decoded.end(), values + r * layer.cols, 0.0, std::plus(),
            [](double ours, double theirs) { return (ours - theirs) * (ours - theirs); });
      }
    }
  }
  // Rows of zeros say nothing about the others, so more bits must still count as better.
  for (size_t s = 0; s < schemes.size(); ++s) {
    if (schemes[s])
      errors[s] = squares > 0 ? errors[s] / squares : 3.0 / (1 << 2 * schemes[s]->bits);
  }
  return errors;
}

struct LayerErrors {
  LayerSet* set;
  const Job* job;
  std::vector<double> errors;  // for each option, then for the probe
  double usual = 0;
  std::optional<double> measured;
};

}  // namespace

Scheme probe_scheme(size_t cols) {
  const auto group = static_cast<int>(std::gcd<size_t>(cols, 128));
  return {.bits = 3, .group_size = group < 32 ? kPerRow : group, .scale_dtype = DType::F32};
}

const BlockType* background_type(const Request& request, const Plan& plan) {
  if (request.preset == nullptr) return nullptr;
  const Budget& budget = request.budget.value();
  const double bits =
      budget.size ? plan.count_bits().bits_per_weight(*budget.size) : *budget.avg_bits;
  return find_block_type(bits >= 3.75 ? "Q4_K" : bits >= 2.75 ? "Q3_K" : "Q2_K");
}

uint64_t predict_losses(const Source& source, std::span<LayerSet> sets, const Influence& influence,
                        const RunOptions& run) {
  std::vector<LayerErrors> layers;
  for (LayerSet& set : sets) {
    for (const Job* job : set.jobs) layers.push_back({&set, job});
  }
  // GGUF's searches are slow, so a few of a tensor's experts stand for all.
  constexpr size_t kTried = 4;
  const auto takes_errors = [](const LayerErrors& layer) {
    return !layer.job->tensor.empty() &&
           static_cast<size_t>(layer.job - layer.set->jobs[0]) >= kTried;
  };
  // Methods that use data search their scales, which gains most with few bits and large groups.
  const Effort effort = influence.empty() ? Effort::Plain : Effort::Thorough;
  Meter meter(run, "trying schemes", layers.size(), "layers");
  ThreadPool(streaming_threads(run)).run(layers.size(), [&](size_t i, size_t /*worker*/) {
    if (takes_errors(layers[i])) return meter.advance(1);
    std::vector<std::optional<Scheme>> schemes;
    for (const LayerSet::Option& option : layers[i].set->options) schemes.push_back(option.scheme);
    schemes.emplace_back(probe_scheme(layers[i].job->layer.cols));
    layers[i].errors = relative_errors(*layers[i].job, schemes, effort);
    meter.advance(1);
  });

  for (size_t i = 0; i < layers.size(); ++i) {
    if (takes_errors(layers[i])) layers[i].errors = layers[i - kTried].errors;
  }

  double all_usual = 0;
  double usual_of_measured = 0;
  double all_measured = 0;
  for (LayerErrors& layer : layers) {
    all_usual += layer.usual = usual_cost(*layer.job, *layer.set, source);
    const auto found = influence.find(layer.job->layer.name);
    if (found == influence.end() || layer.errors.back() == 0) continue;
    layer.measured = found->second / layer.errors.back();
    all_measured += *layer.measured;
    usual_of_measured += layer.usual;
  }
  const double unit = all_measured > 0 ? all_measured / usual_of_measured : 1 / all_usual;
  for (const LayerErrors& layer : layers) {
    for (size_t i = 0; i < layer.set->options.size(); ++i)
      layer.set->options[i].loss += layer.errors[i] * layer.measured.value_or(unit * layer.usual);
  }
  return std::ranges::count_if(layers, [](const LayerErrors& layer) { return !layer.measured; });
}

}  // namespace bitpress
