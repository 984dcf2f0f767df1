#include "calibrate/grids.h"

#include <cfloat>
#include <cmath>

#include "codecs/cast.h"
#include "stream/sparse_strip.h"

namespace bitpress {

kernels::Grid grid_of(const Layer& layer) {
  const Scheme& scheme = *layer.scheme;
  const bool f16 = scheme.scale_dtype == DType::F16;
  return {.group = scheme.group_cols(layer.cols),
          .levels = static_cast<float>((1 << scheme.bits) - 1),
          .symmetric = scheme.symmetric,
          .fp8 = scheme.number == Number::Fp8,
          .scale_rounder = f16                                 ? 0x1.8p13F
                           : scheme.scale_dtype == DType::BF16 ? 0x1.8p16F
                                                               : 0,
          .least_exponent = f16 ? 0x1p-14F : FLT_MIN,
          .largest_scale = f16 ? 65504 : 0x1p100F};
}

Fitted plain_steps(Device& device, const Job& job, const Tensor& weights) {
  const std::vector<float> values = device.to_host(weights);
  Tile tile;
  round_or_fail(
      job, {values.data(), DType::F32, weights.rows, weights.cols, weights.cols * sizeof(float)},
      {}, tile);
  std::vector<float> lows(tile.scales.size());
  for (size_t i = 0; i < lows.size(); ++i) lows[i] = -(1 << (tile.scheme.bits - 1)) - tile.zeros[i];
  return {.scales = device.from_host({tile.scales.data(), lows.size()}, tile.groups),
          .lows = device.from_host(lows, tile.groups)};
}

LayerResult to_prepared(Device& device, const Target& target) {
  const Layer& layer = target.job->layer;
  LayerResult prepared;
  std::vector<float> values = device.to_host(target.fitted.values);
  if (!std::isfinite(max_magnitude(values.data(), values.size()))) fail_not_finite(*target.job);
  if (!target.fitted.scales) {
    prepared.values = std::move(values);
    return prepared;
  }
  Tile& tile = prepared.tile;
  tile.reset(*layer.scheme, layer.rows, layer.cols);
  device.download(target.fitted.scales, tile.scales.data());
  const std::vector<float> lows = device.to_host(target.fitted.lows);
  const kernels::Grid grid = grid_of(layer);
  for (size_t r = 0; r < layer.rows; ++r) {
    int8_t* codes = tile.row(r);
    float* row = &values[r * layer.cols];
    std::fill(codes, tile.row(r + 1), 0);
    grid.each_group(layer.cols, [&](size_t g, size_t first, size_t count) {
      const size_t at = r * tile.groups + g;
      const float zero = -(grid.levels + 1) / 2 - lows[at];
      tile.zeros[at] = static_cast<int8_t>(zero);
      for (size_t k = first; k < first + count; ++k) {
        row[k] /= tile.scales[at];
        if (!grid.fp8) codes[k] = static_cast<int8_t>(kernels::round_even(row[k]) + zero);
      }
    });
    if (grid.fp8) narrow(row, DType::F8E4M3, codes, layer.cols);
  }
  return prepared;
}

}  // namespace bitpress
