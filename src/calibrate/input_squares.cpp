#include "calibrate/input_squares.h"

#include "base/run.h"
#include "calibrate/block.h"
#include "device/kernels/triangle.h"

namespace bitpress {
namespace {

// Some windows on their way through a model: enough that loading the weights again costs little.
class SquaresPass {
 public:
  static size_t most_windows(const HiddenStates::Shape& shape) {
    return std::min(shape.sequences, ceil_div(8192, shape.length));
  }

  SquaresPass(const Model& model, std::span<const int32_t> ids, size_t length)
      : model_(model), store_(model), ops_(model.device(), Precision::Fast), length_(length) {
    for (const std::vector<size_t>& batch : batches_of({ids.size() / length, length})) {
      batches_.emplace_back(model.embed(ids.subspan(batch[0] * length, batch.size() * length),
                                        {batch.size(), length}));
    }
  }

  void run_block(size_t block) {
    const auto weights = store_.block_and_prefetch(block, block + 1);
    const auto see = [&](const Pass::LayerInput& seen) {
      if (model_.outline(block).linears().contains(seen.module))
        add(weights->prefix() + seen.module + ".weight", seen.input.value());
      return true;
    };
    for (Var& x : batches_) {
      x = model_.run_block(block, {ops_, *weights, {x.rows() / length_, length_}, nullptr, see}, x);
      checked_states(model_, block, x.value());
    }
  }

  void run_head() {
    for (const Var& x : batches_)
      add(model_.head_matrix().layer.name, model_.finish(ops_, x).value());
  }

  std::map<std::string, InputSquares> squares;

 private:
  void add(const std::string& name, const Tensor& x) {
    Device& device = model_.device();
    const Tensor moments = device.filled(2, x.cols);
    device.run(kernels::ColumnStrip::count(x),
               kernels::AddMoments{moments.slice(0, 1), moments.slice(1, 1), x});
    const std::vector<float> more = device.to_host(moments.slice(1, 1));
    InputSquares& all = squares[name];
    all.sums.resize(x.cols);
    for (size_t k = 0; k < x.cols; ++k) all.sums[k] += more[k];
    all.tokens += x.rows;
  }

  const Model& model_;
  WeightStore store_;
  Ops ops_;
  size_t length_;
  std::vector<Var> batches_;
};

}  // namespace

void measure_input_squares(const CalibrationSet& sample, const RunOptions& run,
                           const TakeSquares& take) {
  const Model& model = sample.rehearsal().model();
  const Windows& windows = sample.windows();
  const size_t most = SquaresPass::most_windows(sample.shape());
  Meter meter(run, kMeasuring, windows.count() * model.blocks(), "passes");
  for (size_t first = 0; first < windows.count(); first += most) {
    const size_t count = std::min(most, windows.count() - first);
    SquaresPass pass(model, windows.range(first, count), windows.length);
    for (size_t block = 0; block < model.blocks(); ++block) {
      pass.run_block(block);
      if (block + 1 == model.blocks() && model.has_head()) pass.run_head();
      take(std::exchange(pass.squares, {}));
      meter.advance(count);
    }
  }
}

Cost input_squares_cost(const CalibrationSet& sample) {
  const HiddenStates::Shape& shape = sample.shape();
  const size_t most = SquaresPass::most_windows(shape);
  const Rehearsal& rehearsal = sample.rehearsal();
  const Cost one = rehearsal.of_blocks(rehearsal.model().blocks(), [&](size_t block) {
    return rehearsal.of([&](const Model& model) {
      SquaresPass(model, std::vector<int32_t>(most * shape.length), shape.length).run_block(block);
    });
  });
  return Cost().then(one, static_cast<double>(shape.sequences) / most);
}

}  // namespace bitpress
