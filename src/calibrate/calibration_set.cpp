#include "calibrate/calibration_set.h"

#include "base/run.h"
#include "calibrate/block.h"

namespace bitpress {

CalibrationSet::CalibrationSet(const Model& model, const Calibration& settings, Footprint footprint,
                               const RunOptions& run)
    : model_(model),
      settings_(settings),
      run_(run),
      shape_{0, choose_context(model, settings.context), model.state_width()} {
  shape_.sequences = sequences_asked_for();
  if (settings.text.empty()) {
    model.require_head("it cannot write its own text, so give it some with --calibration");
    check_own_text(shape_.sequences * shape_.length,
                   "lower --samples or --context, or give a --calibration");
  } else {
    if (settings.ids->empty()) {
      const size_t most = shape_.sequences * shape_.length;
      *settings.ids = settings.is_builtin
                          ? builtin_windows(model, shape_.length, most).ids
                          : read_windows(settings.text, tokenizer_file(model.source()),
                                         model.vocabulary(), shape_.length, most, run)
                                .ids;
    }
    windows_ = {*settings.ids, shape_.length};
    shape_.sequences = windows_.count();
  }
  footprint.tokens = std::min<size_t>(settings.batch.value_or(1), shape_.sequences) * shape_.length;
  model.reserve(footprint,
                settings.batch ? "lower --batch or --context, or " : "lower --context, or ");
  shape_.resident = shape_.working_bytes() <= model.device().memory_budget(run) / 2;
}

size_t CalibrationSet::sequences_asked_for() const {
  if (settings_.samples) return *settings_.samples;
  return settings_.usual_tokens > 0 ? ceil_div(settings_.usual_tokens, shape_.length)
                                    : kDefaultSamples;
}

const Windows& CalibrationSet::windows() const {
  if (windows_.ids.empty())
    windows_ = own_windows(model_, shape_.sequences, shape_.length, settings_.seed, run_);
  return windows_;
}

void CalibrationSet::embed(HiddenStates& states) const {
  const Windows& all = windows();
  for (const std::vector<size_t>& batch : batches_of(states.shape()))
    states.put(batch[0],
               model_.embed(all.range(batch[0], batch.size()), {batch.size(), all.length}));
}

}  // namespace bitpress
