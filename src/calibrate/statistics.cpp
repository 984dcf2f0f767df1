#include "calibrate/statistics.h"

#include <algorithm>

#include "base/strings.h"
#include "calibrate/algebra.h"

namespace bitpress {
namespace {

// A site while its sums grow.
class Tally {
 public:
  Tally(Block& block, Statistics wanted, const Block::Visit& visit)
      : block_(&block),
        wanted_(wanted),
        site_{{visit.module}},
        is_in_first_half_(visit.is_in_first_half) {
    if (is_expert() && wanted == Statistics::Drifts) wanted_ = Statistics::Gram;
  }

  void add_module(const std::string& module) { site_.modules.push_back(module); }
  const std::string& first_module() const { return site_.modules[0]; }
  bool is_expert() const { return contains(first_module(), ".experts."); }
  bool wants_source() const { return wanted_ == Statistics::Drifts; }
  bool is_in_first_half() const { return is_in_first_half_; }
  bool is_reached() const { return site_.tokens != 0; }

  void see_source(const Pass::Sight& sight) {
    source_input_ = sight.input.value();
    source_residual_ = sight.residual.value();
  }

  void see_ours(const Pass::Sight& sight) {
    Device& device = block_->device();
    const Tensor& x = sight.input.value();
    site_.tokens += x.rows;
    if (wanted_ == Statistics::Squares) {
      const Tensor squares = device.like(x);
      device.run(x.rows, kernels::Multiply{squares, x, x});
      return add_product(site_.squares, device.filled(x.rows, 1, 1), squares);
    }
    if (!site_.gram) site_.gram = device.filled(x.cols, x.cols);
    add_upper_gram(device, x, site_.gram);
    if (wants_source()) add_drift(x, sight.residual.value());
  }

  // Gives up the sums.
  Site finish() {
    Device& device = block_->device();
    mirror_upper_gram(device, site_.gram);
    for (size_t i = 0; input_drift_ && i < site_.modules.size(); ++i) {
      const Tensor& weight = block_->targets.at(site_.modules[i]).source;
      const Tensor& drift = site_.drifts.emplace_back(device.allocate(weight.cols, weight.rows));
      device.multiply({drift, input_drift_, transposed(weight)});
    }
    input_drift_ = {};
    return std::exchange(site_, {});
  }

 private:
  void add_product(Tensor& sum, const Floats& a, const Floats& b) const {
    if (!sum) sum = block_->device().filled(a.cols, b.cols);
    block_->device().multiply({sum, transposed(a), b, true, 1, Precision::Fast});
  }

  // A layer that adds to the residual stream can also make up for what that stream lacks.
  void add_drift(const Tensor& x, const Tensor& residual) {
    Device& device = block_->device();
    const auto lack = [&](Tensor& source, const Tensor& ours) {
      Tensor gap = device.like(ours);
      device.run(gap.rows, kernels::Combine{gap, std::exchange(source, {}), ours, 1, -1});
      return gap;
    };
    const Tensor input_gap = lack(source_input_, x);
    if (!residual) return add_product(input_drift_, x, input_gap);
    const Tensor output_gap = lack(source_residual_, residual);
    device.multiply({output_gap, input_gap, transposed(block_->targets.at(first_module()).source),
                     true, 1, Precision::Fast});
    site_.drifts.resize(1);
    add_product(site_.drifts[0], x, output_gap);
  }

  Block* block_;
  Statistics wanted_;
  Site site_;
  bool is_in_first_half_;
  Tensor source_input_, source_residual_;
  Tensor input_drift_;
};

// In the order in which the block reaches them.
std::vector<Tally> find_sites(Block& block, Statistics wanted) {
  std::vector<Tally> tallies;
  std::map<size_t, size_t> by_input;
  for (const Block::Visit& visit : block.visits) {
    const auto [known, is_new] = by_input.emplace(visit.input, tallies.size());
    if (is_new) {
      tallies.emplace_back(block, wanted, visit);
    } else {
      tallies[known->second].add_module(visit.module);
    }
  }
  return tallies;
}

// Runs one side only as far as the last of the sites.
void show(Block& block, Block::Side& side, std::span<const size_t> batch, std::span<Tally> tallies,
          void (Tally::*see)(const Pass::Sight&)) {
  struct SeenAll {};
  Ops ops(block.device(), Precision::Fast);
  try {
    const auto from = tallies[0].is_in_first_half() ? Block::From::Start : Block::From::Midpoint;
    block.run(side, ops, batch, from, [&](const Pass::Sight& sight) {
      const auto tally = std::ranges::find(tallies, sight.module, &Tally::first_module);
      if (tally == tallies.end()) return;
      (*tally.*see)(sight);
      if (tally + 1 == tallies.end()) throw SeenAll{};
    });
  } catch (const SeenAll&) {
    return;
  }
}

}  // namespace

void each_site(Block& block, Statistics wanted, const std::function<void(const Site&)>& fit) {
  std::vector<Tally> tallies = find_sites(block, wanted);
  for (auto next = tallies.begin(); next != tallies.end();) {
    const auto end = next->wants_source()
                         ? next + 1
                         : std::ranges::find_if(next, tallies.end(), &Tally::wants_source);
    const std::span<Tally> stage(std::exchange(next, end), end);
    for (const std::vector<size_t>& batch : batches_of(block.wanted.shape())) {
      if (stage[0].wants_source()) show(block, block.source, batch, stage, &Tally::see_source);
      show(block, block.ours, batch, stage, &Tally::see_ours);
    }
    for (Tally& tally : stage) {
      if (tally.is_reached()) fit(tally.finish());
    }
  }
}

}  // namespace bitpress
