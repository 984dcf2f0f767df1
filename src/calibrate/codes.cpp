#include "calibrate/codes.h"

#include <cmath>

#include "codecs/cast.h"
#include "stream/worker.h"

namespace bitpress {

Tile fit_codes(Device& device, const Job& job, const Tensor& weights, const FitOptions& options) {
  const std::vector<float> values = device.to_host(weights);
  const size_t step = tile_rows_of(job.layer);
  std::vector<Tile> tiles(ceil_div(weights.rows, step));
  device.threads().run(tiles.size(), [&](size_t i, size_t /*worker*/) {
    const Rows rows{&values[i * step * weights.cols], DType::F32,
                    std::min(step, weights.rows - i * step), weights.cols,
                    weights.cols * sizeof(float)};
    round_or_fail(job, rows, options, tiles[i]);
  });
  Tile all;
  all.reset(*job.layer.scheme, weights.rows, weights.cols);
  for (size_t i = 0; i < tiles.size(); ++i) all.copy_rows(tiles[i], 0, tiles[i].rows, i * step);
  return all;
}

Fitted decoded(Device& device, Tile codes) {
  std::vector<float> values(codes.rows * codes.cols);
  for (size_t r = 0; r < codes.rows; ++r) decode_row(codes, r, &values[r * codes.cols]);
  return {device.from_host(values, codes.cols), std::move(codes)};
}

DeviceCodes DeviceCodes::upload(Device& device, const Job& job, const Tile& tile) {
  const Tensor codes = device.allocate(tile.rows, tile.stride / sizeof(float));
  device.upload(tile.row(0), codes);
  return {&job, codes, upload_groups(device, tile, tile.scales),
          upload_groups(device, tile, tile.zeros)};
}

Tile DeviceCodes::download(Device& device) const {
  Tile tile;
  tile.reset(*job->layer.scheme, job->layer.rows, job->layer.cols);
  device.download(codes, tile.row(0));
  device.download(scales, tile.scales.data());
  std::ranges::copy(device.to_host(zeros), tile.zeros.data());
  if (!std::isfinite(max_magnitude(tile.scales.data(), tile.scales.size()))) fail_not_finite(*job);
  return tile;
}

kernels::IntegerTile DeviceCodes::tile() const {
  const Layer& layer = job->layer;
  return {codes,
          scales,
          zeros,
          layer.cols,
          layer.scheme->group_cols(layer.cols),
          integers_of(*layer.scheme)};
}

Tensor DeviceCodes::weights(Device& device) const {
  Tensor values = device.allocate(codes.rows, job->layer.cols);
  device.run(values.rows, kernels::DecodeIntegers{values, tile()});
  return values;
}

}  // namespace bitpress
