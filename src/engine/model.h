#pragma once

#include <memory>
#include <span>
#include <vector>

#include "decoder/decoder.h"

namespace bitpress {

// A checkpoint that can be run a block at a time. It holds no weights itself: a WeightStore does.
class Model {
 public:
  // Checks the config, and every tensor's shape, by a pass that does no arithmetic.
  Model(const Source& source, Device& device);

  // The same model on another device.
  Model on(Device& device) const;

  const Source& source() const { return catalog_->source(); }
  Device& device() const { return *device_; }
  size_t blocks() const { return decoder_.layers.size(); }
  size_t hidden() const { return decoder_.hidden; }
  size_t state_width() const { return decoder_.state_width; }  // between blocks
  size_t vocabulary() const { return embedding_->layer.rows; }
  size_t longest_context() const { return decoder_.longest_context; }

  Tensor embed(std::span<const int32_t> ids, const Batch& batch) const;

  // A block's weights, none of them loaded yet.
  Weights weights(size_t block) const { return weights_on(*device_, block); }
  // All of them, with shapes but no data.
  const Weights& outline(size_t block) const { return (*outlines_)[block]; }
  Var run_block(size_t block, Pass pass, const Var& state) const;

  // The last norm, whose scaled output the head reads.
  Var finish(Ops& ops, const Var& x) const;
  // A reward model or an embedding model has no head. It can be calibrated, but predicts no tokens:
  // whatever needs the head is then an Error, which ends with `advice`.
  bool has_head() const { return head_ != nullptr; }
  void require_head(std::string_view advice) const;
  // The head comes in slices of the vocabulary, as all its logits would not fit.
  static constexpr size_t kHeadSlice = 4096;
  size_t head_slices() const { return ceil_div(vocabulary(), kHeadSlice); }
  Linear head(size_t slice) const;
  Tensor head_rows(std::span<const int32_t> ids) const { return load_rows(*device_, *head_, ids); }
  const Matrix& head_matrix() const { return *head_; }

 private:
  Weights weights_on(Device& device, size_t block) const;
  Weights check_block(size_t block) const;
  Tensor embed_tokens(Device& device, std::span<const int32_t> ids) const;
  Tensor layer_input(Device& device, size_t block, const Tensor& state) const;
  void find_ends();
  void refuse_unused_tensors() const;

  std::shared_ptr<const Catalog> catalog_;
  Device* device_;
  DecoderOptions decoder_;
  std::string prefix_;
  const Matrix* embedding_ = nullptr;
  const Matrix* positions_ = nullptr;
  const Matrix* head_ = nullptr;
  std::shared_ptr<std::vector<Weights>> outlines_ = std::make_shared<std::vector<Weights>>();
};

}  // namespace bitpress
