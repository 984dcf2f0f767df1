#pragma once

#include "calibrate/hidden_states.h"
#include "engine/own_text.h"
#include "plan/method.h"

namespace bitpress {

// The text that a model is calibrated on.
class CalibrationSet {
 public:
  // Reads the settings' text. A model writes its own only once it is needed.
  CalibrationSet(const Rehearsal& rehearsal, const Calibration& settings, const RunOptions& run);

  const Rehearsal& rehearsal() const { return rehearsal_; }
  const HiddenStates::Shape& shape() const { return shape_; }
  size_t sequences_asked_for() const;
  // Of getting the text.
  Cost cost() const;

  const Windows& windows() const;
  // Puts the embeddings of as many of the first windows as `states` holds.
  void embed(HiddenStates& states) const;

 private:
  std::vector<int32_t> read_ids() const;  // none if the model is to write them

  const Rehearsal& rehearsal_;
  const Model& model_;
  const Calibration& settings_;
  const RunOptions& run_;
  std::optional<OwnText> own_text_;
  mutable Windows windows_;
  HiddenStates::Shape shape_;
};

}  // namespace bitpress
