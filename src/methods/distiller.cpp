#include "methods/methods.h"

#include "base/error.h"
#include "base/run.h"
#include "calibrate/backward.h"
#include "calibrate/calibrator.h"
#include "calibrate/codes.h"
#include "calibrate/hidden_states.h"
#include "methods/scale_store.h"
#include "methods/tuning.h"

namespace bitpress {
namespace {

constexpr double kDistilRate = 7e-3;  // of a scale, divided by its number of codes
constexpr size_t kStepsPerSave = 16;

using Window = std::span<const int32_t>;  // or several, one after another

constexpr const char* kTextFile = "distil-text.i32";  // each step's window, then those held out
constexpr const char* kFixedFile = "distil-fixed.bin";
// The state is followed by the number of steps that led to it.
constexpr const char* kStateFile = "distil-state.bin";
constexpr const char* kNextStateFile = "distil-state.next";
constexpr const char* kActivationsFile = "distil-inputs.f32";

Var run_with(WeightStore& weights, Ops& ops, size_t block, const ScaleStore::Layers& layers,
             const Batch& batch, const Var& input) {
  std::map<std::string, Var> replaced;
  for (const auto& [module, layer] : layers) replaced[module] = layer.weight;
  Weights dense = dense_weights(weights.model(), block, *weights.block(block), replaced);
  return weights.model().run_block(block, {ops, dense, batch}, input);
}

// Takes the gradient back through a block, and a step of its scales.
Tensor step_back(WeightStore& weights, size_t block, const ScaleStore::Layers& layers,
                 const Batch& batch, const Tensor& states, const Tensor& gradient, float rate) {
  using enum ScaleStore::Loaded::Field;
  Device& device = weights.model().device();
  Ops ops(device, Precision::Rough);
  const Var input(states, true);
  ops.backward(run_with(weights, ops, block, layers, batch, input), gradient);
  for (const auto& [module, layer] : layers) {
    const Tensor slope = layer.weight.take_gradient();
    if (!slope) continue;
    const kernels::Adam adam{layer.field(kMeans), layer.field(kSquares),
                             rate / (1 << layer.start.job->layer.scheme->bits)};
    device.run(slope.rows, kernels::RefineScales{layer.tuned.scales, layer.start.tile(), slope,
                                                 layer.field(kGains), adam});
  }
  return input.take_gradient();
}

// A window's first prediction is chaotic, and counts for nothing: the source's state is made ours.
Divergence divergence_after_first(WeightStore& weights, const Batch& batch, const Tensor& source,
                                  const Tensor& ours) {
  const auto firsts = [&](const Tensor& states) {
    return states.reshaped(batch.length * states.cols).col_range(0, states.cols);
  };
  weights.model().device().copy(firsts(ours), firsts(source));
  return divergence(weights, source, ours);
}

class Distiller : public FinalStage {
 public:
  Distiller(const Model& model, ScaleStore store, const CalibrationSet& sample)
      : model_(model),
        store_(std::move(store)),
        sample_(sample),
        seen_(sample.asked_for_shape().sequences),
        // Short windows go in pairs, or a step's time would go to loading the weights.
        batch_{seen_ >= 64 && sample.shape().length <= 256 ? 2U : 1U, sample.shape().length} {}

  std::string_view activity() const override { return "distilling"; }
  uint64_t disk_bytes() const override;
  Cost run_cost() const override;
  void start(const fs::path& folder) const override;
  void keep(const Block& block, const fs::path& folder) const override;
  Result run(const PartialOutput& output, const RunOptions& run) const override;

 private:
  class Session;

  size_t steps() const { return seen_ / batch_.sequences; }
  size_t text_tokens() const { return (seen_ + held_out(seen_)) * batch_.length; }
  uint64_t batch_bytes() const { return batch_.sequences * sample_.shape().sequence_bytes(); }
  Cost step_cost() const;  // with no weights kept

  const Model& model_;
  ScaleStore store_;
  const CalibrationSet& sample_;
  size_t seen_;  // windows
  Batch batch_;
};

// The passes of one run.
class Distiller::Session {
 public:
  Session(const Distiller& owner, const fs::path& folder, Meter& meter)
      : model_(owner.model_),
        store_(owner.store_),
        weights_(model_, owner.sample_.rehearsal().spare_beside(owner.step_cost())),
        length_(owner.batch_.length),
        batch_bytes_(owner.batch_bytes()),
        fixed_(folder / kFixedFile, File::Mode::Read),
        activations_(folder / kActivationsFile, File::Mode::Write),
        meter_(meter) {}

  // Saves each block's inputs, from which step() runs it again on the way back.
  Divergence forward(Window window, const File* state) {
    Ops ops(model_.device(), Precision::Rough);
    const Batch batch = batch_of(window);
    Tensor states = model_.embed(window, batch);
    Tensor source = model_.device().copy_of(states);
    for (size_t block = 0; block < model_.blocks(); ++block) {
      write_tensor(model_.device(), activations_, activations_offset(block), states);
      meter_.advance(0);
      states =
          run_with(weights_, ops, block, store_.load(block, fixed_, state, false), batch, states)
              .value();
      source = run_with(weights_, ops, block, {}, batch, source).value();
    }
    return divergence_after_first(weights_, batch, source, states);
  }

  void step(Window window, const File& state, const File& next_state, float rate) {
    Device& device = model_.device();
    Tensor gradient = forward(window, &state).gradient;
    for (size_t block = model_.blocks(); block-- > 0;) {
      meter_.advance(0);
      const ScaleStore::Layers layers = store_.load(block, fixed_, &state, true);
      const Tensor inputs = read_tensor(device, activations_, activations_offset(block),
                                        gradient.rows, gradient.cols);
      gradient = step_back(weights_, block, layers, batch_of(window), inputs, gradient, rate);
      store_.save(block, layers, next_state);
    }
  }

  void write(const File& state, const PartialOutput& output) const {
    for (size_t block = 0; block < model_.blocks(); ++block) {
      for (const auto& [module, layer] : store_.load(block, fixed_, &state, false)) {
        output.write(*layer.tuned.job, {.tile = layer.tuned.download(model_.device())});
      }
      meter_.advance(0);
    }
  }

 private:
  Batch batch_of(Window window) const { return {window.size() / length_, length_}; }
  uint64_t activations_offset(size_t block) const { return block * batch_bytes_; }

  const Model& model_;
  const ScaleStore& store_;
  WeightStore weights_;
  size_t length_;
  uint64_t batch_bytes_;
  File fixed_, activations_;
  Meter& meter_;
};

uint64_t Distiller::disk_bytes() const {
  return store_.fixed_bytes() + 2 * store_.state_bytes() + model_.blocks() * batch_bytes() +
         text_tokens() * sizeof(int32_t);
}

// The blocks are fitted to the calibration text, so it understates the loss. The last check takes
// fresh text, and so does every other window, while there is some.
void Distiller::start(const fs::path& folder) const {
  const Windows& fitted = sample_.windows();
  const Windows fresh = sample_.fresh_windows();
  const size_t spare = fresh.count() - held_out(seen_);
  const File text(folder / kTextFile, File::Mode::Write);
  for (size_t i = 0, taken = 0; i < seen_ + held_out(seen_); ++i) {
    const bool is_fresh = i >= seen_ || (i % 2 == 1 && taken < spare);
    const Window window =
        is_fresh ? fresh.range(taken++, 1) : fitted.range(i * fitted.count() / seen_, 1);
    text.write(i * window.size_bytes(), window.data(), window.size_bytes());
  }
  text.sync();
  File(folder / kFixedFile, File::Mode::Write).allocate(store_.fixed_bytes());
  File(folder / kStateFile, File::Mode::Write).allocate(store_.state_bytes() + sizeof(uint64_t));
}

void Distiller::keep(const Block& block, const fs::path& folder) const {
  const File fixed(folder / kFixedFile, File::Mode::Update);
  const File state(folder / kStateFile, File::Mode::Update);
  fixed.require_size(store_.fixed_bytes());
  state.require_size(store_.state_bytes() + sizeof(uint64_t));
  store_.keep(block, fixed, state);
  fixed.sync();
  state.sync();
}

Cost Distiller::step_cost() const {
  const Rehearsal& rehearsal = sample_.rehearsal();
  const auto cost_of =
      [&](const std::function<void(WeightStore&, const Tensor&, const Tensor&)>& work) {
        return rehearsal.of([&](const Model& model) {
          WeightStore weights(model);
          const auto states = [&] {
            return model.device().allocate(batch_.tokens(), model.state_width());
          };
          work(weights, states(), states());
        });
      };
  Cost cost = rehearsal.of_blocks(model_.blocks(), [&](size_t block) {
    return cost_of([&](WeightStore& weights, const Tensor& source, const Tensor& ours) {
      Device& device = weights.model().device();
      Ops ops(device, Precision::Rough);
      run_with(weights, ops, block, store_.rehearse_load(device, block, false), batch_, ours);
      run_with(weights, ops, block, {}, batch_, source);
      step_back(weights, block, store_.rehearse_load(device, block, true), batch_, ours, source, 0);
    });
  });
  return cost.then(cost_of([&](WeightStore& weights, const Tensor& source, const Tensor& ours) {
    divergence_after_first(weights, batch_, source, ours);
  }));
}

Cost Distiller::run_cost() const {
  Cost cost = step_cost();
  cost.peak_bytes += WeightStore(model_, sample_.rehearsal().spare_beside(cost)).kept_bytes();
  // A check is two passes forward, and none back.
  cost.seconds *= static_cast<double>(text_tokens()) / batch_.tokens();
  return cost;
}

FinalStage::Result Distiller::run(const PartialOutput& output, const RunOptions& run) const {
  const size_t steps = this->steps();
  Windows text{std::vector<int32_t>(text_tokens()), batch_.length};
  File(output.scratch / kTextFile, File::Mode::Read)
      .read(0, text.ids.data(), text.ids.size() * sizeof(int32_t));

  const fs::path saved = output.scratch / kStateFile;
  uint64_t done = 0;
  File(saved, File::Mode::Read).read(store_.state_bytes(), &done, sizeof done);
  Meter meter(run, "distilling", steps, "steps", done);
  Session session(*this, output.scratch, meter);
  while (done < steps) {
    const File last(saved, File::Mode::Read);
    const File next(output.scratch / kNextStateFile, File::Mode::Write);
    for (size_t i = 0; i < kStepsPerSave && done < steps; ++i, ++done) {
      const double pace = 1 - static_cast<double>(done) / steps;
      session.step(text.range(done * batch_.sequences, batch_.sequences), i == 0 ? last : next,
                   next, adam_rate(static_cast<int>(done + 1), pace * kDistilRate));
      meter.advance(1);
    }
    next.write(store_.state_bytes(), &done, sizeof done);
    next.sync();
    fs::rename(next.path(), saved);
  }

  const File tuned(saved, File::Mode::Read);
  const double predictions = held_out(seen_) * (batch_.length - 1.0);
  Result result;
  for (size_t i = seen_; i < text.count(); ++i) {
    result.before += session.forward(text.range(i, 1), nullptr).kl / predictions;
    result.after += session.forward(text.range(i, 1), &tuned).kl / predictions;
  }
  if (result.after < result.before) session.write(tuned, output);
  return result;
}

}  // namespace

std::unique_ptr<FinalStage> make_distiller(const Model& model, const std::vector<BlockJobs>& blocks,
                                           const CalibrationSet& sample) {
  ScaleStore store(model, blocks);
  if (store.is_empty() || sample.fresh_sequences() == 0) return nullptr;
  return std::make_unique<Distiller>(model, std::move(store), sample);
}

}  // namespace bitpress
