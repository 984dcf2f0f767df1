#include "calibrate/calibration_set.h"

#include "base/error.h"
#include "base/run.h"
#include "calibrate/block.h"

namespace bitpress {

CalibrationSet::CalibrationSet(const Rehearsal& rehearsal, const Calibration& settings,
                               const RunOptions& run)
    : rehearsal_(rehearsal),
      model_(rehearsal.model()),
      settings_(settings),
      run_(run),
      shape_{0, choose_context(model_, settings.context), model_.state_width()} {
  shape_.sequences = sequences_asked_for();
  if (settings.ids->empty()) *settings.ids = read_ids();
  if (settings.ids->empty()) {
    model_.require_head("it cannot write its own text, so give it some with --calibration");
    check_own_text(shape_.sequences * shape_.length,
                   "lower --samples or --context, or give a --calibration");
    own_text_.emplace(model_, shape_.sequences, shape_.length, settings.seed);
    return;
  }
  windows_ = {*settings.ids, shape_.length};
  shape_.sequences = windows_.count();
}

std::vector<int32_t> CalibrationSet::read_ids() const {
  using enum Calibration::Text;
  const size_t most = shape_.sequences * shape_.length;
  if (settings_.text == File) {
    return read_windows(settings_.file, tokenizer_file(model_.source()), model_.vocabulary(),
                        shape_.length, most, run_)
        .ids;
  }
  if (settings_.text == Builtin) return builtin_windows(model_, shape_.length, most).ids;
  // A GPU soon writes far more than the built-in text holds.
  if (settings_.text == Own ||
      (settings_.on_gpu && settings_.usual_tokens == 0 && model_.has_head()))
    return {};
  try {
    const Windows builtin = builtin_windows(model_, shape_.length, most);
    return settings_.samples && builtin.ids.size() < most ? std::vector<int32_t>() : builtin.ids;
  } catch (const Error&) {
    return {};  // a model needs no tokenizer to write
  }
}

Cost CalibrationSet::cost() const { return own_text_ ? own_text_->cost(rehearsal_) : Cost(); }

size_t CalibrationSet::sequences_asked_for() const {
  if (settings_.samples) return *settings_.samples;
  return settings_.usual_tokens > 0 ? ceil_div(settings_.usual_tokens, shape_.length)
                                    : kDefaultSamples;
}

const Windows& CalibrationSet::windows() const {
  if (windows_.ids.empty()) windows_ = own_text_.value().windows(rehearsal_, run_);
  return windows_;
}

void CalibrationSet::embed(HiddenStates& states) const {
  const Windows& all = windows();
  for (const std::vector<size_t>& batch : batches_of(states.shape()))
    states.put(batch[0],
               model_.embed(all.range(batch[0], batch.size()), {batch.size(), all.length}));
}

}  // namespace bitpress
