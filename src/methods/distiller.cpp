#include "methods/methods.h"

#include <limits>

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

constexpr double kDistilRate = 1.8e-2;  // of a scale, divided by its number of codes
constexpr size_t kStepsPerSave = 16;

using Window = std::span<const int32_t>;

constexpr const char* kTextFile = "student-text.i32";  // each step's window, then those held out
constexpr const char* kFixedFile = "student.bin";
// The state is followed by the number of steps that led to it.
constexpr const char* kStateFile = "student-state.bin";
constexpr const char* kNextStateFile = "student-state.next";
constexpr const char* kActivationsFile = "student-inputs.f32";

class Distiller : public FinalStage {
 public:
  Distiller(const Model& model, ScaleStore store, const CalibrationSet& sample)
      : model_(model), store_(std::move(store)), sample_(sample) {}

  std::string_view activity() const override { return "distilling"; }
  uint64_t disk_bytes() const override;
  void start(const fs::path& folder, uint64_t seed, const RunOptions& run) const override;
  void keep(const Block& block, const fs::path& folder) const override;
  // Writes the layers again if they now do better on windows that no step has seen.
  void run(const PartialOutput& output, const RunOptions& run) const override;

 private:
  class Session;

  Windows fresh_text(size_t count, uint64_t seed, RunOptions run) const;

  const Model& model_;
  ScaleStore store_;
  const CalibrationSet& sample_;
};

// The passes of one run.
class Distiller::Session {
 public:
  Session(const Distiller& owner, const fs::path& folder, Meter& meter)
      : model_(owner.model_),
        store_(owner.store_),
        shape_(owner.sample_.shape()),
        fixed_(folder / kFixedFile, File::Mode::Read),
        activations_(folder / kActivationsFile, File::Mode::Write),
        meter_(meter) {}

  // Saves each block's inputs, from which step() runs it again on the way back.
  Divergence forward(Window window, const File* state) const {
    Ops ops(model_.device(), Precision::Fast);
    Tensor states = model_.embed(window, {1, window.size()});
    Tensor source = model_.device().copy_of(states);
    for (size_t block = 0; block < model_.blocks(); ++block) {
      write_tensor(model_.device(), activations_, activations_offset(block), states);
      states = run_block(ops, block, store_.load(block, fixed_, state, false), states).value();
      source = run_block(ops, block, {}, source).value();
    }
    return divergence(model_, source, states);
  }

  void step(Window window, const File& state, const File& next_state, float rate) const {
    Device& device = model_.device();
    Ops ops(device, Precision::Fast);
    Tensor gradient = forward(window, &state).gradient;
    for (size_t block = model_.blocks(); block-- > 0;) {
      const ScaleStore::Layers layers = store_.load(block, fixed_, &state, true);
      const Var input(read_tensor(device, activations_, activations_offset(block), gradient.rows,
                                  gradient.cols),
                      true);
      ops.backward(run_block(ops, block, layers, input), gradient);
      gradient = input.take_gradient();
      for (const auto& [module, layer] : layers) refine(layer, rate);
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
  uint64_t activations_offset(size_t block) const { return block * shape_.sequence_bytes(); }

  Var run_block(Ops& ops, size_t block, const ScaleStore::Layers& layers, const Var& input) const {
    meter_.advance(0);
    std::map<std::string, Var> replaced;
    for (const auto& [module, layer] : layers) replaced[module] = layer.weight;
    Weights weights = dense_weights(model_, block, replaced);
    return model_.run_block(block, {ops, weights, {1, input.rows()}}, input);
  }

  void refine(const ScaleStore::Loaded& layer, float rate) const {
    using enum ScaleStore::Loaded::Field;
    const Tensor gradient = layer.weight.take_gradient();
    if (!gradient) return;
    const kernels::Adam adam{layer.field(kMeans), layer.field(kSquares),
                             rate / (1 << layer.start.job->layer.scheme->bits)};
    model_.device().run(gradient.rows, kernels::RefineScales{layer.tuned.scales, layer.start.tile(),
                                                             gradient, layer.field(kGains), adam});
  }

  const Model& model_;
  const ScaleStore& store_;
  HiddenStates::Shape shape_;
  File fixed_, activations_;
  Meter& meter_;
};

uint64_t Distiller::disk_bytes() const {
  const HiddenStates::Shape& shape = sample_.shape();
  return store_.fixed_bytes() + 2 * store_.state_bytes() +
         model_.blocks() * shape.sequence_bytes() +
         (shape.sequences + held_out(shape.sequences)) * shape.length * sizeof(int32_t);
}

// The blocks are fitted to the calibration text, so it understates the loss. Every other step, and
// the last check, take text that the model writes anew.
void Distiller::start(const fs::path& folder, uint64_t seed, const RunOptions& run) const {
  const Windows& given = sample_.windows();
  const size_t steps = given.count();
  const Windows own = fresh_text(ceil_div(steps, 2) + held_out(steps), seed, run);
  const File text(folder / kTextFile, File::Mode::Write);
  for (size_t i = 0, taken = 0; i < steps + held_out(steps); ++i) {
    const Window window = i < steps && i % 2 == 1 ? given.range(i, 1) : own.range(taken++, 1);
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

// Writing text fills its budget with blocks. On the CPU it gets only what calibrating one may take.
Windows Distiller::fresh_text(size_t count, uint64_t seed, RunOptions run) const {
  const HiddenStates::Shape& shape = sample_.shape();
  if (!model_.device().is_gpu()) {
    run.memory =
        std::min(memory_budget(run), shape.working_bytes() + 4 * model_.outline(0).bytes());
  }
  const uint64_t other_seed = derive_seed(seed, std::numeric_limits<uint32_t>::max());
  return own_windows(model_, count, shape.length, other_seed, run);
}

void Distiller::run(const PartialOutput& output, const RunOptions& run) const {
  const size_t steps = sample_.shape().sequences;
  const size_t length = sample_.shape().length;
  Windows text{std::vector<int32_t>((steps + held_out(steps)) * length), length};
  File(output.scratch / kTextFile, File::Mode::Read)
      .read(0, text.ids.data(), text.ids.size() * sizeof(int32_t));

  const fs::path saved = output.scratch / kStateFile;
  uint64_t done = 0;
  File(saved, File::Mode::Read).read(store_.state_bytes(), &done, sizeof done);
  Meter meter(run, "distilling", steps, "windows", done);
  const Session session(*this, output.scratch, meter);
  while (done < steps) {
    const File last(saved, File::Mode::Read);
    const File next(output.scratch / kNextStateFile, File::Mode::Write);
    for (size_t i = 0; i < kStepsPerSave && done < steps; ++i, ++done) {
      const double pace = 1 - static_cast<double>(done) / steps;
      session.step(text.range(done, 1), i == 0 ? last : next, next,
                   adam_rate(static_cast<int>(done + 1), pace * kDistilRate));
      meter.advance(1);
    }
    next.write(store_.state_bytes(), &done, sizeof done);
    next.sync();
    fs::rename(next.path(), saved);
  }

  const File tuned(saved, File::Mode::Read);
  double gain = 0;
  for (size_t i = steps; i < text.count(); ++i) {
    const Window unseen = text.range(i, 1);
    gain += session.forward(unseen, nullptr).kl - session.forward(unseen, &tuned).kl;
  }
  if (gain > 0) session.write(tuned, output);
}

}  // namespace

std::unique_ptr<FinalStage> make_distiller(const Model& model, const std::vector<BlockJobs>& blocks,
                                           const CalibrationSet& sample) {
  ScaleStore store(model, blocks);
  if (!model.has_head() || store.is_empty() || sample.shape().sequences < 2) return nullptr;
  return std::make_unique<Distiller>(model, std::move(store), sample);
}

}  // namespace bitpress
