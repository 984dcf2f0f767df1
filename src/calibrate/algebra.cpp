#include "calibrate/algebra.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"

namespace bitpress {
namespace {

using kernels::kPanelRows;

constexpr size_t kGramBand = 192;

}  // namespace

void substitute(Device& device, const Floats& factor, const Floats& x, bool back) {
  const size_t panels = ceil_div(x.rows, kPanelRows);
  for (size_t i = 0; i < panels; ++i) {
    const size_t first = (back ? panels - 1 - i : i) * kPanelRows;
    const size_t rows = std::min(kPanelRows, x.rows - first);
    const size_t solved = back ? first + rows : 0;
    const size_t count = back ? x.rows - solved : first;
    const Floats panel = x.row_range(first, rows);
    const Factor links = back ? Factor(factor.row_range(first, rows).col_range(solved, count))
                              : transposed(factor.row_range(0, count).col_range(first, rows));
    if (count > 0) device.multiply({panel, links, x.row_range(solved, count), true, -1});
    device.run(
        kernels::ColumnStrip::count(panel),
        kernels::Substitute{panel, factor.row_range(first, rows).col_range(first, rows), back});
  }
}

void add_upper_gram(Device& device, const Floats& x, const Floats& sum) {
  for (size_t first = 0; first < x.cols; first += kGramBand) {
    const Floats right = x.col_range(first, x.cols - first);
    const size_t rows = std::min(kGramBand, right.cols);
    device.multiply({sum.row_range(first, rows).col_range(first, right.cols),
                     transposed(right.col_range(0, rows)), right, true, 1, Precision::Fast});
  }
}

void mirror_upper_gram(Device& device, const Floats& sum) {
  for (size_t first = kGramBand; first < sum.rows; first += kGramBand) {
    const size_t rows = std::min(kGramBand, sum.rows - first);
    device.run(rows, kernels::Transpose{sum.row_range(first, rows).col_range(0, first),
                                        sum.row_range(0, first).col_range(first, rows)});
  }
}

float typical(std::vector<float> energies) {
  std::erase_if(energies, [](float energy) { return !(energy > 0); });
  if (energies.empty()) return 0;
  const auto middle = energies.begin() + std::ssize(energies) / 2;
  std::nth_element(energies.begin(), middle, energies.end());
  return *middle;
}

Tensor transpose(Device& device, const Floats& x) {
  Tensor out = device.allocate(x.cols, x.rows);
  device.run(out.rows, kernels::Transpose{out, x});
  return out;
}

Tensor take_rows(Device& device, const Floats& x, const Indexes& rows) {
  Tensor out = device.allocate(rows.size(), x.cols);
  device.run(out.rows, kernels::Gather{out, x, rows.data()});
  return out;
}

Tensor row_dots(Device& device, const Floats& x, const Floats& y) {
  Tensor dots = device.allocate(x.rows, 1);
  device.run(x.rows, kernels::RowDots{dots, x, y});
  return dots;
}

bool factor_in_place(Device& device, const Floats& matrix) {
  const std::vector<float> before = device.to_host(diagonal_of(matrix));
  if (!device.factor(matrix)) return false;
  return std::ranges::equal(device.to_host(diagonal_of(matrix)), before,
                            [](float pivot, float entry) {
                              return std::isfinite(pivot) && pivot * pivot > 1e-5F * entry;
                            });
}

Tensor damped_factor(Device& device, const Floats& matrix, const Indexes& order, float gain,
                     float floor) {
  Tensor factor = device.like(matrix);
  device.run(factor.rows,
             kernels::GatherColumns{factor, take_rows(device, matrix, order), order.data()});
  const Floats diagonal = diagonal_of(factor);
  device.run(factor.rows,
             kernels::Combine{diagonal, diagonal, device.filled(factor.rows, 1, floor), gain});
  return factor_in_place(device, factor) ? factor : Tensor();
}

void solve_in_place(Device& device, const Floats& factor, const Floats& x) {
  substitute(device, factor, x, false);
  substitute(device, factor, x, true);
}

}  // namespace bitpress
