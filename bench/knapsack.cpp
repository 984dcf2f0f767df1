// Times the size budget's solver on 1,000 groups of 12 offers, at the slowest of 20 capacities.

#include "budget/knapsack.h"

#include <fmt/format.h>

#include <cmath>
#include <random>

#include "base/run.h"

namespace {

// `spread` is the deviation of the logarithm of a weight's sensitivity.
double slowest(double spread, bool odd_sizes) {
  std::mt19937 random(1);
  std::lognormal_distribution<double> sensitivity(0, spread);
  std::vector<std::vector<bitpress::Offer>> groups(1000);
  int64_t all_weights = 0;
  for (size_t i = 0; i < groups.size(); ++i) {
    const int64_t rows[] = {6144, 4096, 28672, 14336};
    const int64_t weights = 4096 * (odd_sizes ? 32 * (32 + random() % 900) : rows[i % 4]);
    const double cost = weights * sensitivity(random);
    for (const int bits : {2, 3, 4, 8}) {
      for (const int group : {128, 64, 32}) {
        groups[i].push_back({(weights * bits + weights / group * (16 + bits)) / 8,
                             std::ldexp(cost, -2 * bits) * std::log(group)});
      }
    }
    all_weights += weights;
  }
  double seconds = 0;
  for (int step = 0; step < 20; ++step) {
    const bitpress::Stopwatch stopwatch;
    bitpress::solve_knapsack(groups, static_cast<int64_t>(all_weights * (2.2 + 0.27 * step) / 8));
    seconds = std::max(seconds, stopwatch.seconds());
  }
  return seconds;
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  fmt::print("Four sizes of layer: {:.3f} s\n", slowest(1, false));
  fmt::print("The same, all about equally sensitive: {:.3f} s\n", slowest(0.001, false));
  fmt::print("Random sizes: {:.3f} s\n", slowest(1, true));
}
