#include "formats/layout.h"

#include <algorithm>

#include "base/error.h"
#include "quant/pack.h"

namespace bitpress {

std::string module_of(const std::string& name) {
  return name.ends_with(".weight") ? name.substr(0, name.size() - 7) : name;
}

std::string storage_name(const Layer& layer) {
  const std::string name =
      layer.scheme ? scheme_name(*layer.scheme) : std::string(dtype_name(layer.dtype));
  return layer.sparsity ? name + " " + sparsity_name(*layer.sparsity) : name;
}

Layer plain_layer(TensorSpec tensor) {
  Layer layer{std::move(tensor)};
  layer.cols = layer.shape.empty() ? 1 : layer.shape.back();
  layer.rows = layer.cols == 0 ? 0 : element_count(layer.shape) / layer.cols;
  return layer;
}

Part row_major_part(TensorSpec tensor, size_t step_rows) {
  const size_t row_bytes =
      (tensor.shape.empty() ? 1 : tensor.shape.back()) * dtype_bits(tensor.dtype) / 8;
  return {std::move(tensor), 1, step_rows, row_bytes};
}

Part transposed_part(TensorSpec tensor, size_t step_rows, size_t step_bytes) {
  const size_t segments = tensor.shape.front();
  return {std::move(tensor), segments, step_rows, step_bytes};
}

Part whole_part(TensorSpec tensor) {
  const size_t bytes = tensor.bytes();
  return {std::move(tensor), 1, Part::kWhole, bytes};
}

std::vector<Part> dense_parts_of(const Layer& layer) {
  if (layer.layout != nullptr) return layer.layout->parts(layer);
  Part part = row_major_part(static_cast<const TensorSpec&>(layer));
  if (layer.transposed) part.step_bytes = layer.cols * dtype_bytes(layer.dtype);
  return {part};
}

std::vector<Part> parts_of(const Layer& layer) {
  std::vector<Part> parts = dense_parts_of(layer);
  if (!layer.sparsity) return parts;
  const Sparsity& sparsity = *layer.sparsity;
  const auto rows_of = [&](const std::string& suffix, DType dtype, size_t cols) {
    return row_major_part({layer.name + suffix, dtype, {layer.rows, cols}});
  };
  const DType dtype = parts[0].dtype;
  const size_t slid_cols = sparsity.slid_cols(layer.cols);
  switch (sparsity.storage) {
    case Sparsity::Storage::Dense:
      if (layer.transposed) parts[0] = transposed_part(parts[0], 1, dtype_bytes(dtype));
      break;
    case Sparsity::Storage::Slid:
      parts[0] = rows_of("", dtype, slid_cols);
      break;
    case Sparsity::Storage::Compressed:
      parts[0] = rows_of("", dtype, sparsity.kept_cols(layer.cols));
      parts.push_back(
          rows_of("_positions", DType::I32,
                  packed_bytes(sparsity.runs(layer.cols), sparsity.position_bits()) / 4));
      break;
    case Sparsity::Storage::SlidPairs:
      parts[0] = rows_of("", dtype, slid_cols / 2);
      parts.push_back(rows_of("_meta", DType::U8, slid_cols / 4));
      break;
  }
  return parts;
}

void read_group_index(const Layer& layer, const std::byte* index, Tile& tile) {
  const auto* groups = reinterpret_cast<const uint32_t*>(index);
  const size_t group_cols = tile.scheme.group_cols(tile.cols);
  bool in_order = true;
  for (size_t k = 0; k < tile.cols; ++k) {
    if (groups[k] >= tile.groups) {
      fail_tensor({}, layer.name, "has a g_idx that names a missing group; download it again");
    }
    in_order = in_order && k - groups[k] * group_cols < group_cols;
  }
  if (!in_order) tile.group_of.assign(groups, groups + tile.cols);
}

void Strip::reset(std::span<const Part> parts, size_t first_row, size_t rows) {
  parts_ = parts;
  first_row_ = first_row;
  end_row_ = first_row + rows;
  windows_.clear();
  size_t total = 0;
  for (const Part& part : parts) {
    const size_t begin = first_row / part.step_rows * part.step_bytes;
    const size_t end = std::min(ceil_div(first_row + rows, part.step_rows) * part.step_bytes,
                                part.segment_bytes());
    windows_.push_back({total, begin, end - begin});
    total += round_up((end - begin) * part.segments, 64);
  }
  bytes_.resize(total);
}

size_t Strip::offset(size_t part, size_t row) const {
  const Window& window = windows_[part];
  return window.start + row / parts_[part].step_rows * parts_[part].step_bytes - window.begin;
}

void Strip::read(std::span<const Place> places) {
  for (size_t i = 0; i < parts_.size(); ++i) {
    const Window& window = windows_[i];
    places[i].file->gather(places[i].offset + window.begin, parts_[i].segment_bytes(),
                           parts_[i].segments, bytes_.data() + window.start, window.length);
  }
}

void Strip::write(std::span<const Place> places) const {
  for (size_t i = 0; i < parts_.size(); ++i) {
    if (parts_[i].step_rows == Part::kWhole && first_row_ > 0) continue;
    const Window& window = windows_[i];
    const size_t stride = parts_[i].segment_bytes();
    const size_t together = window.length == stride ? parts_[i].segments : 1;
    for (size_t k = 0; k < parts_[i].segments; k += together) {
      places[i].file->write(places[i].offset + k * stride + window.begin,
                            bytes_.data() + window.start + k * window.length,
                            together * window.length);
    }
  }
}

}  // namespace bitpress
