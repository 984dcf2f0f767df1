#include "calibrate/input_statistics.h"

#include <algorithm>
#include <cmath>

#include "calibrate/algebra.h"

namespace bitpress {
namespace {

constexpr size_t kTokensPerSinkShare = 20;

// Each column's squares, as far as the factors take them out of the sums: [1, inputs].
Tensor squares_beyond(Device& device, const Tensor& x, const Tensor& factors) {
  std::vector<float> rest = device.to_host(factors);
  for (float& factor : rest) factor = std::sqrt(1 - factor * factor);
  const Tensor rows = scaled_rows(device, x, device.from_host(rest, 1));
  Tensor squares = device.filled(1, x.cols);
  device.run(kernels::ColumnStrip::count(rows),
             kernels::AddMoments{device.filled(1, x.cols), squares, rows});
  return squares;
}

}  // namespace

Tensor taming_factors(Device& device, const Tensor& x, float times) {
  std::vector<float> factors = device.to_host(row_dots(device, x, x));
  const float most = times * typical(factors);
  if (device.computes() && !(std::ranges::max(factors) > most)) return {};
  for (float& factor : factors) factor = factor > most ? std::sqrt(most / factor) : 1;
  return device.from_host(factors, 1);
}

Tensor scaled_rows(Device& device, const Tensor& x, const Tensor& factors) {
  if (!factors) return x;
  Tensor rows = device.like(x);
  device.run(x.rows, kernels::Multiply{rows, x, factors});
  return rows;
}

Tensor InputStatistics::add(Device& device, const Tensor& x, Statistics wanted, size_t window) {
  tokens += x.rows;
  Tensor factors = taming_factors(device, x, 8);
  const Tensor excess = factors && keeps_peaks ? squares_beyond(device, x, factors) : Tensor();
  if (window > kTokensPerSinkShare) {
    std::vector<float> raised = factors ? device.to_host(factors) : std::vector<float>(x.rows, 1);
    for (size_t row = 0; row < x.rows; row += window)
      raised[row] *= std::sqrt(static_cast<float>(window) / kTokensPerSinkShare);
    factors = device.from_host(raised, 1);
  }
  const Tensor rows = scaled_rows(device, x, factors);
  if (wanted != Statistics::Moments) {
    if (!gram) gram = device.filled(x.cols, x.cols);
    add_upper_gram(device, rows, gram);
    if (excess) device.add_to(diagonal_of(gram), excess.reshaped(1));
    return factors;
  }
  if (!sums) {
    sums = device.filled(1, x.cols);
    squares = device.filled(1, x.cols);
  }
  device.run(kernels::ColumnStrip::count(rows), kernels::AddMoments{sums, squares, rows});
  if (excess) device.add_to(squares, excess);
  return factors;
}

}  // namespace bitpress
