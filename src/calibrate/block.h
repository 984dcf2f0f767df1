#pragma once

#include <map>
#include <string>
#include <vector>

#include "calibrate/backward.h"
#include "calibrate/hidden_states.h"
#include "engine/model.h"
#include "plan/plan.h"

namespace bitpress {

// A weight as a method leaves it.
struct Fitted {
  Tensor values;  // what the layer multiplies by
  Tile codes;     // from which they were decoded; without rows if the layer is only pruned
};

// A layer that is to be compressed.
struct Target {
  const Job* job = nullptr;
  Tensor source;
  bool has_zeros = false;  // which may have been pruned, so every method keeps them
  Tensor energies;         // for a method that runs once: [1, inputs], each one's sum of squares
  Fitted fitted;           // if this stays empty, the layer is compressed without data
  std::string fallback = "no calibration text reached it";
};

// The sequences in batches of a size that suits the products.
std::vector<std::vector<size_t>> batches_of(const HiddenStates::Shape& shape);

// Turns these rows of a slid layer into those of a plain one.
void make_dense(Device& device, Linear& linear, size_t first_row, size_t rows);
// All of a block's weights, with slid layers as plain ones, and with some `replaced`.
Weights dense_weights(const Model& model, size_t block,
                      const std::map<std::string, Var>& replaced = {});

// A block's outputs, or an Error if they are not finite.
const Tensor& checked_states(const Model& model, size_t block, const Tensor& states);

float largest_in(Device& device, const Tensor& x);

// One block of the source, and of the compressed model while a method makes it.
class Block {
 public:
  // The block's inputs in one of the models, and its weights.
  struct Side {
    const HiddenStates& inputs;
    Weights weights;
    // If memory allows, each batch's residual stream after attention, by the batch's first
    // sequence.
    std::map<size_t, Var> after_attention;
  };

  // A run from AfterAttention skips that half where the side has its result, and else saves it. Its
  // sequences must be one of batches_of(), as the first of them is the key.
  enum class From { Start, AfterAttention };

  // A linear layer as the block reaches it.
  struct LayerCall {
    std::string module;
    size_t input;  // the same number for layers that read the same one
    bool is_in_attention;
  };

  // `jobs` are by module name within the block.
  Block(const Model& model, size_t index, const BlockJobs& jobs, const HiddenStates& source_inputs,
        const HiddenStates& our_inputs, const HiddenStates& wanted);

  Device& device() const { return model.device(); }
  Var run(Side& side, Ops& ops, std::span<const size_t> sequences, From from = From::Start,
          Pass::Observer observer = {}) const;
  // From now on, our side multiplies by this.
  void use(const std::string& module, const Var& weight);
  void keep(const std::string& module, Fitted fitted);

  const Model& model;
  size_t index;
  Side source, ours;
  const HiddenStates& wanted;  // the source's outputs
  std::map<std::string, Target> targets;
  std::vector<LayerCall> calls;  // of the targets
  const Sensitivity* sensitivity = nullptr;
  std::function<void()> on_batch;  // may throw, to stop the work
};

}  // namespace bitpress
