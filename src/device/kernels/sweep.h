#pragma once

#include "device/kernels/triangle.h"

// GPTQ's and SparseGPT's sweeps over one panel of a transposed weight: a row here is one input.
//
// The loss is |U e|^2 for the errors e = wanted - out. Going from the last row to the first, each
// weight aims at the value that cancels its row of U e, given the errors after it.

namespace bitpress::kernels {

struct SweepPanel {
  Floats out, wanted;
  Floats errors;  // at first, what the later panels add to U e
  Floats factor;
  Floats source;  // if set, a weight that is zero here has been pruned, and stays zero

  // Leaves in row k of `out` the values that its weights aim at.
  template <class Team>
  BITPRESS_PORTABLE void aim(Team team, const ColumnStrip& strip, size_t k) const {
    team.each(strip.size, [&](size_t i) { out[k][strip.first + i] = errors[k][strip.first + i]; });
    for (size_t j = k + 1; j < out.rows; ++j) strip.add(team, out, k, factor[k][j], errors, j);
    const float share = 1 / factor[k][k];
    float* aims = out[k] + strip.first;
    team.each(strip.size,
              [&](size_t i) { aims[i] = wanted[k][strip.first + i] + share * aims[i]; });
  }

  template <class Team>
  BITPRESS_PORTABLE void zero_pruned(Team team, const ColumnStrip& strip, size_t k) const {
    if (!source) return;
    team.each(strip.size, [&, at = strip.first](size_t i) {
      out[k][at + i] = source[k][at + i] == 0 ? 0 : out[k][at + i];
    });
  }

  template <class Team>
  BITPRESS_PORTABLE void settle(Team team, const ColumnStrip& strip, size_t k) const {
    zero_pruned(team, strip, k);
    team.each(strip.size, [&, at = strip.first](size_t i) {
      errors[k][at + i] = wanted[k][at + i] - out[k][at + i];
    });
  }
};

// GPTQ's step: each weight takes the level nearest to its aim. `out` gets the levels.
struct RoundInOrder {
  SweepPanel panel;
  Levels levels;
  Floats scales, zeros, offsets;  // as in a Tile, but [groups, outputs]
  const int32_t* group_of;        // each row

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t item) const {
    const ColumnStrip strip(panel.out, item);
    for (size_t k = panel.out.rows; k-- > 0;) {
      panel.aim(team, strip, k);
      panel.zero_pruned(team, strip, k);
      float* w = panel.out[k] + strip.first;
      const float* scale = scales[group_of[k]] + strip.first;
      const float* zero = zeros[group_of[k]] + strip.first;
      const float* offset = offsets[group_of[k]] + strip.first;
      team.each(strip.size, [&](size_t i) { w[i] = (w[i] + offset[i]) / scale[i]; });
      if (levels.table_size > 0) {
        team.each(strip.size, [&](size_t i) { w[i] = round_to_table(levels, w[i] + zero[i]); });
      } else {
        team.each(strip.size, [&](size_t i) { w[i] = nearest(levels, w[i], zero[i]) + zero[i]; });
      }
      team.each(strip.size, [&, at = strip.first](size_t i) {
        panel.errors[k][at + i] =
            panel.wanted[k][at + i] - ((w[i] - zero[i]) * scale[i] - offset[i]);
      });
    }
  }
};

// Zeroes the two rows of each run that cost least. The panel starts at a run; a short last one
// counts its missing rows as zeros.
struct PruneInOrder {
  SweepPanel panel;
  Floats costs;  // scratch, like the panel
  size_t run;

  // What each row would cost if the whole run were kept. It borrows the run's rows of `errors`.
  template <class Team>
  BITPRESS_PORTABLE void price(Team team, const ColumnStrip& strip, size_t begin,
                               size_t end) const {
    const size_t at = strip.first;
    for (size_t k = end; k-- > begin;) {
      panel.aim(team, strip, k);
      team.each(strip.size, [&](size_t i) { costs[k][at + i] = panel.errors[k][at + i]; });
      panel.settle(team, strip, k);
    }
    for (size_t k = begin; k < end; ++k) {
      team.each(strip.size, [&](size_t i) {
        panel.errors[k][at + i] = costs[k][at + i];
        costs[k][at + i] = std::fabs(panel.out[k][at + i] * panel.factor[k][k]);
      });
    }
  }

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t item) const {
    const ColumnStrip strip(panel.out, item);
    const size_t at = strip.first;
    for (size_t end = panel.out.rows, begin = 0; end > 0; end = begin) {
      begin = (end - 1) / run * run;
      price(team, strip, begin, end);
      for (size_t k = end; k-- > begin;) {
        panel.aim(team, strip, k);
        team.each(strip.size, [&](size_t i) {
          size_t cheaper = run - (end - begin);
          for (size_t j = begin; j < end; ++j)
            cheaper +=
                j < k ? costs[j][at + i] <= costs[k][at + i] : costs[j][at + i] < costs[k][at + i];
          if (cheaper < 2) panel.out[k][at + i] = 0;
        });
        panel.settle(team, strip, k);
      }
    }
  }
};

}  // namespace bitpress::kernels
