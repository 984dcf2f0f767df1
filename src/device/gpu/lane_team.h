#pragma once

#include <cmath>

#include "device/tensor.h"

namespace bitpress::gpu {

// The team of kernels/math.h, as the lanes of a warp. Every lane runs a kernel's whole body, and
// they meet before and after each loop, so that what lies between loops sees settled memory.
//
// A Warp has kLanes, lane(), sync(), and exchange(value, mask), which gives the value of the lane
// whose number differs by that mask.
template <class Warp>
struct LaneTeam {
  Warp warp;

  template <class Body>
  BITPRESS_PORTABLE void each(size_t n, const Body& body) const {
    warp.sync();
    for (size_t i = warp.lane(); i < n; i += Warp::kLanes) body(i);
    warp.sync();
  }

  template <class Term>
  BITPRESS_PORTABLE float sum(size_t n, const Term& term) const {
    return fold(n, term, 0, [](float a, float b) { return a + b; });
  }

  template <class Term>
  BITPRESS_PORTABLE float max(size_t n, const Term& term) const {
    return fold(n, term, -INFINITY, [](float a, float b) { return std::fmax(a, b); });
  }

  template <class Body>
  BITPRESS_PORTABLE void once(const Body& body) const {
    each(1, [&](size_t /*lane*/) { body(); });
  }

 private:
  // `join` commutes, so every lane ends with the same bits, and takes the same branches.
  template <class Term, class Join>
  BITPRESS_PORTABLE float fold(size_t n, const Term& term, float value, const Join& join) const {
    each(n, [&](size_t i) { value = join(value, term(i)); });
    for (int mask = Warp::kLanes / 2; mask > 0; mask /= 2)
      value = join(value, warp.exchange(value, mask));
    return value;
  }
};

}  // namespace bitpress::gpu
