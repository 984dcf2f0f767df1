#include "calibrate/statistics.h"

#include <algorithm>

#include "base/strings.h"
#include "calibrate/algebra.h"

namespace bitpress {
namespace {

// One input's statistics while their sums grow.
class Accumulator {
 public:
  Accumulator(Block& block, Statistics wanted, const Block::LayerCall& call)
      : block_(&block),
        wanted_(wanted),
        sums_{{call.module}},
        is_in_attention_(call.is_in_attention) {
    if (is_expert() && wanted == Statistics::CrossTerms) wanted_ = Statistics::Gram;
  }

  void add_module(const std::string& module) { sums_.modules.push_back(module); }
  const std::string& first_module() const { return sums_.modules[0]; }
  bool is_expert() const { return contains("." + first_module(), ".experts."); }
  bool wants_source() const { return wanted_ == Statistics::CrossTerms; }
  bool is_in_attention() const { return is_in_attention_; }
  bool is_reached() const { return sums_.tokens != 0; }

  void see_source(const Pass::LayerInput& seen) {
    source_input_ = seen.input.value();
    source_residual_ = seen.residual.value();
  }

  void see_ours(const Pass::LayerInput& seen) {
    Device& device = block_->device();
    const Tensor& x = seen.input.value();
    sums_.tokens += x.rows;
    if (wanted_ == Statistics::Squares) {
      const Tensor squares = device.like(x);
      device.run(x.rows, kernels::Multiply{squares, x, x});
      return add_product(sums_.squares, device.filled(x.rows, 1, 1), squares);
    }
    if (!sums_.gram) sums_.gram = device.filled(x.cols, x.cols);
    add_upper_gram(device, x, sums_.gram);
    if (wants_source()) add_cross_terms(x, seen.residual.value());
  }

  // Gives up the sums.
  InputStatistics finish() {
    Device& device = block_->device();
    mirror_upper_gram(device, sums_.gram);
    for (size_t i = 0; input_cross_term_ && i < sums_.modules.size(); ++i) {
      const Tensor& weight = block_->targets.at(sums_.modules[i]).source;
      const Tensor& cross_term =
          sums_.cross_terms.emplace_back(device.allocate(weight.cols, weight.rows));
      device.multiply({cross_term, input_cross_term_, transposed(weight)});
    }
    input_cross_term_ = {};
    return std::exchange(sums_, {});
  }

 private:
  void add_product(Tensor& sum, const Floats& a, const Floats& b) const {
    if (!sum) sum = block_->device().filled(a.cols, b.cols);
    block_->device().multiply({sum, transposed(a), b, true, 1, Precision::Fast});
  }

  // A layer that adds to the residual stream can also make up for what that stream lacks.
  void add_cross_terms(const Tensor& x, const Tensor& residual) {
    Device& device = block_->device();
    const auto lack = [&](Tensor& source, const Tensor& ours) {
      Tensor gap = device.like(ours);
      device.run(gap.rows, kernels::Combine{gap, std::exchange(source, {}), ours, 1, -1});
      return gap;
    };
    const Tensor input_gap = lack(source_input_, x);
    if (!residual) return add_product(input_cross_term_, x, input_gap);
    const Tensor output_gap = lack(source_residual_, residual);
    device.multiply({output_gap, input_gap, transposed(block_->targets.at(first_module()).source),
                     true, 1, Precision::Fast});
    sums_.cross_terms.resize(1);
    add_product(sums_.cross_terms[0], x, output_gap);
  }

  Block* block_;
  Statistics wanted_;
  InputStatistics sums_;
  bool is_in_attention_;
  Tensor source_input_, source_residual_;
  Tensor input_cross_term_;
};

// In the order in which the block reaches them.
std::vector<Accumulator> find_inputs(Block& block, Statistics wanted) {
  std::vector<Accumulator> accumulators;
  std::map<size_t, size_t> by_input;
  for (const Block::LayerCall& call : block.calls) {
    const auto [known, is_new] = by_input.emplace(call.input, accumulators.size());
    if (is_new) {
      accumulators.emplace_back(block, wanted, call);
    } else {
      accumulators[known->second].add_module(call.module);
    }
  }
  return accumulators;
}

// Runs one side only as far as the last of these inputs.
void show(Block& block, Block::Side& side, std::span<const size_t> batch,
          std::span<Accumulator> accumulators, void (Accumulator::*see)(const Pass::LayerInput&)) {
  Ops ops(block.device(), Precision::Fast);
  const auto from =
      accumulators[0].is_in_attention() ? Block::From::Start : Block::From::AfterAttention;
  block.run(side, ops, batch, from, [&](const Pass::LayerInput& seen) {
    const auto sums = std::ranges::find(accumulators, seen.module, &Accumulator::first_module);
    if (sums == accumulators.end()) return true;
    (*sums.*see)(seen);
    return sums + 1 != accumulators.end();
  });
}

}  // namespace

void add_energies(Block& block, const Pass::LayerInput& seen) {
  const auto found = block.targets.find(seen.module);
  if (found == block.targets.end()) return;
  Device& device = block.device();
  const Tensor& x = seen.input.value();
  std::vector<float> counts(x.rows, 1);
  const size_t length = block.wanted.shape().length;
  if (experts_of("." + seen.module).empty()) {  // an expert's rows are not whole windows
    for (size_t row = 0; row < x.rows; row += length) counts[row] = 0;
  }
  const Tensor squares = device.like(x);
  device.run(x.rows, kernels::Multiply{squares, x, x});
  Tensor& energies = found->second.energies;
  if (!energies) energies = device.filled(1, x.cols);
  device.multiply({energies, device.from_host(counts, x.rows), squares, true});
}

void each_input(Block& block, Statistics wanted,
                const std::function<void(const InputStatistics&)>& fit) {
  std::vector<Accumulator> accumulators = find_inputs(block, wanted);
  for (auto next = accumulators.begin(); next != accumulators.end();) {
    const auto end = next->wants_source() ? next + 1
                                          : std::ranges::find_if(next, accumulators.end(),
                                                                 &Accumulator::wants_source);
    const std::span<Accumulator> stage(std::exchange(next, end), end);
    for (const std::vector<size_t>& batch : batches_of(block.wanted.shape())) {
      if (stage[0].wants_source())
        show(block, block.source, batch, stage, &Accumulator::see_source);
      show(block, block.ours, batch, stage, &Accumulator::see_ours);
    }
    for (Accumulator& sums : stage) {
      if (sums.is_reached()) fit(sums.finish());
    }
  }
}

}  // namespace bitpress
