#pragma once

#include "device/kernels/math.h"

// One step of ADMM for each way to constrain a layer. An item is a row.
//
// A free copy of the weights has the layer's loss to care for, and a bound copy the constraint.
// A step moves the bound copy to the nearest allowed point, and says how it pulls on the free one.

namespace bitpress::kernels {

struct Annealing {
  Floats out;    // the bound copy
  Floats pulls;  // which times the relaxed inverse of the Hessian are the next `moves`
  Floats wanted;
  Floats moves;     // the free copy, less `wanted`
  Floats debts;     // the scaled dual: how far the bound copy has lagged behind so far
  Floats energies;  // one row: what an error in each column costs
  Floats source;    // if set, a weight that is zero here has been pruned, and stays zero
  float stiffness;  // of the next step
  float carried;    // the last stiffness over that
  float inertia;    // with which the free copy stays where it is

  // Leaves in `pulls` the values that the bound copy aims at.
  template <class Team>
  BITPRESS_PORTABLE float* aim(Team team, size_t r) const {
    float* __restrict aims = pulls[r];
    team.each(out.cols, [=, w = wanted[r], move = moves[r], debt = debts[r]](size_t i) {
      aims[i] = w[i] + move[i] + debt[i];
    });
    return aims;
  }

  // Given the bound copy's values in some columns.
  template <class Team, class Value>
  BITPRESS_PORTABLE void pull(Team team, size_t r, size_t first, size_t n, Value value) const {
    float* __restrict aims = pulls[r] + first;
    float* __restrict debt = debts[r] + first;
    team.each(n, [=, w = wanted[r] + first, move = moves[r] + first, energy = energies[0] + first,
                  stiffness = stiffness, carried = carried, inertia = inertia](size_t i) {
      debt[i] = (aims[i] - value(i)) * carried;
      aims[i] = energy[i] * (stiffness * (value(i) - debt[i] - w[i]) + inertia * move[i]);
    });
  }
};

// `out` gets levels. If `fits_scales`, each group's scale is then the best for them.
struct AnnealLevels {
  Annealing state;
  Levels levels;
  Floats scales, zeros, offsets;  // as in a Tile
  size_t group_cols;
  bool fits_scales;
  ScaleType scale_type;

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    const float* all_aims = state.aim(team, r);
    for (size_t g = 0, first = 0; first < state.out.cols; ++g, first += group_cols) {
      const size_t n = state.out.cols - first < group_cols ? state.out.cols - first : group_cols;
      const float* aims = all_aims + first;
      float* __restrict level = state.out[r] + first;
      const float zero = zeros[r][g], offset = offsets[r][g], per_scale = 1 / scales[r][g];
      if (levels.table_size > 0) {
        team.each(n, [&](size_t i) {
          level[i] = round_to_table(levels, (aims[i] + offset) * per_scale + zero);
        });
      } else {
        team.each(n, [=, plain = Levels{levels.low, levels.high, levels.spacing}](size_t i) {
          level[i] = nearest(plain, (aims[i] + offset) * per_scale, zero) + zero;
        });
      }
      if (state.source) {
        const float naught = nearest(levels, offset * per_scale, zero) + zero;
        team.each(n, [=, source = state.source[r] + first](size_t i) {
          level[i] = source[i] == 0 ? naught : level[i];
        });
      }
      float scale = scales[r][g];
      if (fits_scales) {
        const float* energy = state.energies[0] + first;
        const float along =
            team.sum(n, [=](size_t i) { return energy[i] * (level[i] - zero) * aims[i]; });
        const float squares = team.sum(
            n, [=](size_t i) { return energy[i] * (level[i] - zero) * (level[i] - zero); });
        if (along * scale > 0)
          scale =
              storable(scale_type, clamp(along / squares, -scale_type.largest, scale_type.largest));
      }
      state.pull(team, r, first, n, [=](size_t i) { return (level[i] - zero) * scale - offset; });
      team.once([&] { scales[r][g] = scale; });
    }
  }
};

// `out` gets weights, of which the two that cost least in each run are zero. A short last run
// counts its missing columns as zeros.
struct AnnealZeros {
  Annealing state;
  size_t run;

  template <class Team>
  BITPRESS_PORTABLE void operator()(Team team, size_t r) const {
    const size_t cols = state.out.cols;
    const float* aims = state.aim(team, r);
    float* out = state.out[r];
    team.each((cols + run - 1) / run, [&](size_t k) {
      const size_t first = k * run;
      const size_t end = first + run < cols ? first + run : cols;
      for (size_t i = first; i < end; ++i)
        out[i] = state.source && state.source[r][i] == 0 ? 0 : aims[i];
      size_t least = cols, second = cols;
      float least_cost = INFINITY, second_cost = INFINITY;
      for (size_t i = first; i < end; ++i) {
        const float cost = state.energies[0][i] * out[i] * out[i];
        second = cost < least_cost ? least : cost < second_cost ? i : second;
        second_cost = at_most(second_cost, at_least(cost, least_cost));
        least = cost < least_cost ? i : least;
        least_cost = at_most(least_cost, cost);
      }
      const size_t missing = first + run - end;
      if (missing < 2 && least < cols) out[least] = 0;
      if (missing < 1 && second < cols) out[second] = 0;
    });
    state.pull(team, r, 0, cols, [=](size_t i) { return out[i]; });
  }
};

}  // namespace bitpress::kernels
