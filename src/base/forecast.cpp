#include "base/forecast.h"

#include <algorithm>

namespace bitpress {

double Forecast::seconds() const {
  double sum = 0;
  for (const Stage& stage : stages) sum += stage.seconds;
  return sum;
}

void Forecast::append(const Forecast& later) {
  stages.insert(stages.end(), later.stages.begin(), later.stages.end());
  peak_bytes = std::max(peak_bytes, later.peak_bytes);
}

WholeProgress::WholeProgress(RunOptions& run) : listener_(run.on_progress) {
  if (listener_) run.on_progress = [this](const Progress& progress) { report(progress); };
}

void WholeProgress::announce(const Forecast& forecast) {
  if (forecast_) return;
  forecast_ = forecast;
  since_start_ = {};
  if (listener_)
    listener_({.stage = "starting",
               .unit = "",
               .seconds_left = forecast.seconds(),
               .peak_bytes = forecast.peak_bytes});
}

double WholeProgress::seconds_before(size_t stage) const {
  double sum = 0;
  for (size_t i = 0; i < stage; ++i) sum += forecast_->stages[i].seconds;
  return sum;
}

void WholeProgress::report(Progress progress) {
  if (!forecast_) return listener_(progress);
  const std::vector<Forecast::Stage>& stages = forecast_->stages;
  const size_t stage = std::ranges::find(stages.begin() + static_cast<ptrdiff_t>(stage_),
                                         stages.end(), progress.stage, &Forecast::Stage::name) -
                       stages.begin();
  if (stage < stages.size() && progress.total > 0) {
    const double step = stages[stage].seconds / progress.total;
    const double at = seconds_before(stage) + step * std::min(progress.done, progress.total);
    const bool begins = !done_ || stage != stage_;
    if (begins) skipped_ += std::max(0.0, at - reached_);
    if (begins || progress.done != done_) since_step_ = {};
    stage_ = stage;
    done_ = progress.done;
    // A step may be a whole block, so the clock tells how far it has come.
    const double within =
        progress.done < progress.total ? std::min(since_step_.seconds(), 0.95 * step) : 0;
    reached_ = std::max(reached_, at + within);
  }
  const double all = forecast_->seconds();
  const double trusted = 0.05 * all;  // the forecast's own pace counts as that much evidence
  progress.share = std::min(1.0, reached_ / all);
  progress.seconds_left = (1 - progress.share) * all * (since_start_.seconds() + trusted) /
                          (reached_ - skipped_ + trusted);
  progress.peak_bytes = forecast_->peak_bytes;
  listener_(progress);
}

}  // namespace bitpress
