#pragma once

#include "calibrate/hidden_states.h"
#include "engine/own_text.h"
#include "plan/method.h"

namespace bitpress {

// How many windows a tuning does not see, so that they can show whether it has helped.
inline size_t held_out(size_t sequences) { return ceil_div(sequences, 32); }

// The text that a model is calibrated on: the windows that were asked for, and spread among them
// those that the method's stages add.
class CalibrationSet {
 public:
  // Reads the settings' text. A model writes its own only once it is needed, and then also the
  // fresh windows of a run that `distils`.
  CalibrationSet(const Rehearsal& rehearsal, const Calibration& settings, const RunOptions& run,
                 bool distils = false);

  const Rehearsal& rehearsal() const { return rehearsal_; }
  const HiddenStates::Shape& shape() const { return shape_; }
  // Without what the stages add.
  HiddenStates::Shape asked_for_shape() const { return {asked_for_, shape_.length, shape_.hidden}; }
  size_t sequences_asked_for() const;
  size_t builtin_sequences() const { return builtin_.count(); }
  size_t continued_sequences() const { return continued_; }
  // Of getting the text.
  Cost cost() const;

  const Windows& windows() const;
  // Puts the embeddings of as many of the first windows as `states` holds.
  void embed(HiddenStates& states) const;

  // For distilling: the model's text that is not among windows().
  size_t fresh_sequences() const { return fresh_; }
  Windows fresh_windows() const;

 private:
  std::vector<int32_t> read_ids() const;  // none if the model is to write them
  void add_builtin_text();
  const Windows& written() const;

  const Rehearsal& rehearsal_;
  const Model& model_;
  const Calibration& settings_;
  const RunOptions& run_;
  HiddenStates::Shape shape_;
  size_t asked_for_ = 0, continued_ = 0, fresh_ = 0;
  Windows given_, builtin_;
  std::optional<OwnText> own_text_;  // what windows() takes of it, and then the fresh ones
  mutable Windows written_, windows_;
};

}  // namespace bitpress
