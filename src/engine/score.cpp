#include "engine/score.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/run.h"
#include "engine/generator.h"

namespace bitpress {
namespace {

using Figure = kernels::SummarizeLogits::Field;

constexpr size_t kBatchTokens = 1024;
constexpr size_t kChunkTokens = 8192;  // enough that loading the weights again costs little

// One token's softmax, as far as the slices of the vocabulary that it has seen.
struct Softmax {
  double top = -INFINITY;
  double mass = 0;
  double lead = 0;
  double target = 0;
  size_t choice = 0;

  void add(const float* slice, size_t first_id) {
    if (slice[Figure::kTop] > top) {
      const double shrink = std::exp(top - slice[Figure::kTop]);
      mass *= shrink;
      lead *= shrink;
      top = slice[Figure::kTop];
      choice = first_id + static_cast<size_t>(std::max(slice[Figure::kChoice], 0.0F));
    }
    const double share = std::exp(slice[Figure::kTop] - top);
    mass += share * slice[Figure::kMass];
    lead += share * slice[Figure::kLead];
    target += slice[Figure::kTarget];
  }

  double log_total() const { return top + std::log(mass); }
  double loss() const { return log_total() - target; }
};

// Some windows on their way through one model.
struct Stream {
  const Model& model;
  WeightStore store{model};
  std::vector<Var> batches;
  std::vector<Softmax> tokens;
  std::vector<Softmax> source_tokens;  // with their lead over this model
};

class Chunk {
 public:
  Chunk(std::span<const Model> models, const Model* source, std::span<const int32_t> ids,
        Batch most)
      : device_(models[0].device()), ops_(device_), length_(most.length), models_(models.size()) {
    streams_.reserve(models_ + 1);
    for (const Model& model : models) streams_.push_back({model});
    if (source != nullptr) streams_.push_back({*source});
    const size_t step = most.tokens();
    for (size_t first = 0; first < ids.size(); first += step) {
      const auto batch = ids.subspan(first, std::min(step, ids.size() - first));
      for (Stream& stream : streams_)
        stream.batches.emplace_back(stream.model.embed(batch, shape_of(batch.size())));
      std::vector<int32_t> next(batch.begin(), batch.end());
      std::rotate(next.begin(), next.begin() + 1, next.end());
      targets_.push_back(device_.from_host(next));
    }
    for (Stream& stream : std::span(streams_).first(models_)) {
      stream.tokens.resize(ids.size());
      if (source != nullptr) stream.source_tokens.resize(ids.size());
    }
  }

  void run_block(size_t block) {
    for (Stream& stream : streams_) {
      const auto weights = stream.store.block_and_prefetch(block, block + 1);
      for (Var& x : stream.batches)
        x = stream.model.run_block(block, {ops_, *weights, shape_of(x.rows())}, x);
    }
  }

  // The sum over the tokens of their relative distance from the source's.
  double distance(size_t model) {
    double sum = 0;
    for (size_t i = 0; i < targets_.size(); ++i) {
      const Tensor& theirs = streams_.back().batches[i].value();
      const Tensor gap = device_.copy_of(streams_[model].batches[i].value());
      device_.add_to(gap, theirs, -1);
      const Tensor squares = device_.allocate(gap.rows, 2);
      device_.run(gap.rows, kernels::RowDots{squares.col_range(0, 1), gap, gap});
      device_.run(gap.rows, kernels::RowDots{squares.col_range(1, 1), theirs, theirs});
      const std::vector<float> pairs = device_.to_host(squares);
      for (size_t k = 0; k < pairs.size(); k += 2)
        sum += std::sqrt(pairs[k] / std::max(pairs[k + 1], 1e-30F));
    }
    return sum;
  }

  void finish() {
    for (Stream& stream : streams_) {
      for (Var& x : stream.batches) x = stream.model.finish(ops_, x);
    }
  }

  void run_head(size_t slice) {
    std::vector<Linear> heads;
    for (Stream& stream : streams_) heads.push_back(stream.store.head(slice));
    const size_t first_id = slice * Model::kHeadSlice;
    for (size_t i = 0, first = 0; i < targets_.size(); first += targets_[i++].size()) {
      const auto logits_of = [&](size_t s) {
        return apply(ops_, heads[s], streams_[s].batches[i]).value();
      };
      const auto add = [&](const Tensor& logits, const Tensor& ours, std::vector<Softmax>& tokens) {
        const Tensor fields = device_.allocate(logits.rows, Figure::kFields);
        device_.run(logits.rows, kernels::SummarizeLogits{fields, logits, ours, targets_[i].data(),
                                                          static_cast<int32_t>(first_id)});
        const std::vector<float> values = device_.to_host(fields);
        for (size_t t = 0; t < logits.rows; ++t)
          tokens[first + t].add(&values[t * Figure::kFields], first_id);
      };
      const Tensor theirs = streams_.size() > models_ ? logits_of(models_) : Tensor();
      for (size_t s = 0; s < models_; ++s) {
        const Tensor ours = logits_of(s);
        add(ours, {}, streams_[s].tokens);
        if (theirs) add(theirs, ours, streams_[s].source_tokens);
      }
    }
  }

  void add_to(size_t model, Scores& scores) const {
    const Stream& stream = streams_[model];
    const bool has_source = streams_.size() > models_;
    for (size_t t = 0; t < stream.tokens.size(); ++t) {
      if (t % length_ == length_ - 1) continue;
      if (has_source && !std::isfinite(stream.source_tokens[t].loss()))
        fail_not_finite(streams_.back().model);
      const Softmax& ours = stream.tokens[t];
      if (!std::isfinite(ours.loss())) fail_not_finite(stream.model);
      scores.loss.push_back(ours.loss());
      if (!has_source) continue;
      const Softmax& theirs = stream.source_tokens[t];
      scores.source_loss.push_back(theirs.loss());
      scores.kl.push_back(
          std::max(0.0, theirs.lead / theirs.mass + (ours.log_total() - theirs.log_total())));
      scores.agrees.push_back(ours.choice == theirs.choice ? 1 : 0);
    }
  }

 private:
  Batch shape_of(size_t tokens) const { return {tokens / length_, length_}; }

  Device& device_;
  Ops ops_;
  size_t length_;
  size_t models_;
  std::vector<Stream> streams_;  // the models', then the source's
  std::vector<Indexes> targets_;
};

// Of a chunk that is one batch.
Cost batch_cost(const Rehearsal& rehearsal, std::span<const Model> models, const Model* source,
                Batch batch) {
  const auto cost_of = [&](const std::function<void(Chunk&)>& work) {
    return rehearsal.of([&](const Model& model) {
      const Model theirs = source != nullptr ? source->on(model.device()) : model;
      std::vector<Model> ours;
      for (const Model& one : models) ours.push_back(one.on(model.device()));
      Chunk chunk(ours, source != nullptr ? &theirs : nullptr, std::vector<int32_t>(batch.tokens()),
                  batch);
      work(chunk);
    });
  };
  Cost cost = rehearsal.of_blocks(rehearsal.model().blocks(), [&](size_t block) {
    return cost_of([&](Chunk& chunk) {
      chunk.run_block(block);
      if (source != nullptr) chunk.distance(0);
    });
  });
  return cost.then(cost_of([](Chunk& chunk) {
    chunk.finish();
    chunk.run_head(0);
  }));
}

}  // namespace

Cost scoring_cost(const Rehearsal& rehearsal, std::span<const Model> models, const Model* source,
                  size_t length) {
  return batch_cost(rehearsal, models, source, {1, length});
}

std::vector<Scores> score(const Rehearsal& rehearsal, std::span<const Model> models,
                          const Model* source, const Windows& windows, const RunOptions& run) {
  const Model& model = rehearsal.model();
  Batch batch{std::max<size_t>(kBatchTokens / windows.length, 1), windows.length};
  Cost cost = batch_cost(rehearsal, models, source, batch);
  if (rehearsal.spare_beside(cost) == 0)
    cost = batch_cost(rehearsal, models, source, batch = {1, batch.length});
  const uint64_t window_bytes =
      (4 * models.size() + 5) * windows.length * model.state_width();  // all states
  const size_t most = std::min(std::max<size_t>(kChunkTokens / windows.length, 1),
                               batch.sequences + rehearsal.spare_beside(cost) / window_bytes);
  std::vector<Scores> scores(
      models.size(), {.per_window = windows.length - 1,
                      .block_errors = std::vector<double>(source != nullptr ? model.blocks() : 0)});

  // A step counts for its share of the arithmetic.
  const uint64_t slice_bytes = Model::kHeadSlice * model.hidden() * sizeof(float);
  const auto block_bytes = [&](size_t block) {
    return model.outline(block).bytes_on(shape_device());
  };
  uint64_t all_bytes = model.head_slices() * slice_bytes;
  for (size_t block = 0; block < model.blocks(); ++block) all_bytes += block_bytes(block);
  Meter meter(run, "scoring", windows.ids.size(), "tokens");

  for (size_t first = 0; first < windows.count(); first += most) {
    const auto ids = windows.range(first, std::min(most, windows.count() - first));
    Chunk chunk(models, source, ids, batch);
    for (size_t block = 0; block < model.blocks(); ++block) {
      chunk.run_block(block);
      for (size_t i = 0; i < models.size() && source != nullptr; ++i)
        scores[i].block_errors[block] += chunk.distance(i) / windows.ids.size();
      meter.advance(ids.size() * block_bytes(block) / all_bytes);
    }
    chunk.finish();
    for (size_t slice = 0; slice < model.head_slices(); ++slice) {
      chunk.run_head(slice);
      meter.advance(ids.size() * slice_bytes / all_bytes);
    }
    for (size_t i = 0; i < models.size(); ++i) chunk.add_to(i, scores[i]);
  }
  return scores;
}

namespace {

// The tokens of a window are not independent, so the error comes from the windows' means.
Estimate mean_of(const std::vector<float>& values, size_t per_window) {
  const size_t windows = values.size() / per_window;
  Estimate mean{std::accumulate(values.begin(), values.end(), 0.0) / values.size()};
  if (windows < 2) return mean;
  double squares = 0;
  for (auto window = values.begin(); window != values.end(); window += per_window) {
    squares +=
        std::pow(std::accumulate(window, window + per_window, 0.0) / per_window - mean.value, 2);
  }
  mean.error = std::sqrt(squares / (windows - 1) / windows);
  return mean;
}

Estimate perplexity_of(const std::vector<float>& losses, size_t per_window) {
  Estimate result = mean_of(losses, per_window);
  result.value = std::exp(std::min(result.value, 700.0));
  if (result.error) *result.error *= result.value;
  return result;
}

double quantile(std::vector<float> values, double share) {
  std::sort(values.begin(), values.end());
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(double{values[below]}, double{values[std::min(below + 1, values.size() - 1)]},
                   place - below);
}

}  // namespace

Evaluation summarize(const Scores& scores) {
  const size_t per_window = scores.per_window;
  Evaluation result{.perplexity = perplexity_of(scores.loss, per_window),
                    .tokens = scores.loss.size(),
                    .windows = scores.loss.size() / per_window,
                    .context = per_window + 1};
  if (scores.kl.empty()) return result;
  result.comparison = {perplexity_of(scores.source_loss, per_window),
                       mean_of(scores.kl, per_window), quantile(scores.kl, 0.99),
                       mean_of(scores.agrees, per_window), scores.block_errors};
  std::vector<float> first, later;
  for (size_t i = 0; i < scores.kl.size(); ++i)
    (i % per_window == 0 ? first : later).push_back(scores.kl[i]);
  result.comparison->kl_first_token = mean_of(first, 1);
  if (!later.empty()) result.comparison->kl_mean_after_first = mean_of(later, per_window - 1);
  return result;
}

}  // namespace bitpress
