#include "report/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace bitpress {
namespace {

// The tokens of a window are not independent, so the error comes from the windows' means.
Estimate mean_of(const std::vector<float>& values, size_t per_window) {
  const size_t windows = values.size() / per_window;
  Estimate mean{std::accumulate(values.begin(), values.end(), 0.0) / values.size()};
  if (windows < 2) return mean;
  double squares = 0;
  for (auto window = values.begin(); window != values.end(); window += per_window) {
    squares +=
        std::pow(std::accumulate(window, window + per_window, 0.0) / per_window - mean.value, 2);
  }
  mean.error = std::sqrt(squares / (windows - 1) / windows);
  return mean;
}

Estimate perplexity_of(const std::vector<float>& losses, size_t per_window) {
  Estimate result = mean_of(losses, per_window);
  result.value = std::exp(std::min(result.value, 700.0));
  if (result.error) *result.error *= result.value;
  return result;
}

double quantile(std::vector<float> values, double share) {
  std::sort(values.begin(), values.end());
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(double{values[below]}, double{values[std::min(below + 1, values.size() - 1)]},
                   place - below);
}

}  // namespace

Evaluation summarize(const Scores& scores) {
  const size_t per_window = scores.per_window;
  Evaluation result{.perplexity = perplexity_of(scores.loss, per_window),
                    .tokens = scores.loss.size(),
                    .windows = scores.loss.size() / per_window,
                    .context = per_window + 1};
  if (scores.kl.empty()) return result;
  result.comparison = {perplexity_of(scores.source_loss, per_window),
                       mean_of(scores.kl, per_window), quantile(scores.kl, 0.99),
                       mean_of(scores.agrees, per_window), scores.block_errors};
  return result;
}

}  // namespace bitpress
