#pragma once

#include "calibrate/hidden_states.h"
#include "engine/sample_text.h"
#include "plan/method.h"

namespace bitpress {

// The text that a model is calibrated on.
class CalibrationSet {
 public:
  // Reads the settings' file, if there is one. A model writes its own text only once it is needed.
  CalibrationSet(const Model& model, const Calibration& settings, Footprint footprint,
                 const RunOptions& run);

  const HiddenStates::Shape& shape() const { return shape_; }
  size_t sequences_asked_for() const;

  const Windows& windows() const;
  // Puts the embeddings of as many of the first windows as `states` holds.
  void embed(HiddenStates& states) const;

 private:
  const Model& model_;
  const Calibration& settings_;
  const RunOptions& run_;
  mutable Windows windows_;
  HiddenStates::Shape shape_;
};

}  // namespace bitpress
