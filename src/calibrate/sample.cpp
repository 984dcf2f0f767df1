#include "calibrate/sample.h"

#include "base/run.h"
#include "calibrate/block.h"

namespace bitpress {

Sample::Sample(const Model& model, const Calibration& settings, Model::Footprint footprint,
               const RunOptions& run)
    : model_(model),
      settings_(settings),
      run_(run),
      shape_{sequences_asked_for(), choose_context(model, settings.context), model.hidden()} {
  if (!settings.text.empty()) {
    windows_ = read_windows(settings.text, tokenizer_file(model.source()), model.vocabulary(),
                            shape_.length, shape_.sequences * shape_.length, run);
    shape_.sequences = windows_.count();
  }
  footprint.tokens = std::min<size_t>(settings.batch.value_or(1), shape_.sequences) * shape_.length;
  model.reserve(footprint,
                settings.batch ? "lower --batch or --context, or " : "lower --context, or ");
  // Each side of a block has inputs, midpoints and outputs.
  shape_.resident =
      6 * shape_.sequences * shape_.sequence_bytes() <= model.device().memory_budget(run) / 2;
}

size_t Sample::sequences_asked_for() const {
  return settings_.samples ? *settings_.samples : kDefaultSamples;
}

void Sample::embed(HiddenStates& states) const {
  const size_t length = shape_.length;
  const Windows windows = !windows_.ids.empty()
                              ? windows_
                              : own_windows(model_, shape_.sequences, length, settings_.seed, run_);
  for (const std::vector<size_t>& batch : batches_of(states.shape()))
    states.put(batch[0],
               model_.embed(windows.range(batch[0], batch.size()), {batch.size(), length}));
}

}  // namespace bitpress
