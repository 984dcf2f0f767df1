#include "formats/layout.h"

#include <algorithm>

#include <cstring>

#include "base/error.h"
#include "codecs/pack.h"
#include "families/roles.h"

namespace bitpress {

std::string module_of(const std::string& name) {
  return name.ends_with(".weight") ? name.substr(0, name.size() - 7) : name;
}

std::vector<uint32_t> inverse_order(std::span<const uint32_t> order) {
  std::vector<uint32_t> inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = i;
  return inverse;
}

std::string storage_name(const Layer& layer) {
  const std::string name =
      layer.scheme ? scheme_name(*layer.scheme) : std::string(dtype_name(layer.dtype));
  return layer.sparsity ? name + " " + sparsity_name(*layer.sparsity) : name;
}

bool is_expert(const Layer& layer) {
  return !experts_of(layer.name).empty() && !layer.name.starts_with("mtp.");
}

Layer plain_layer(TensorSpec tensor) {
  Layer layer{std::move(tensor)};
  layer.cols = layer.shape.empty() ? 1 : layer.shape.back();
  layer.rows = layer.cols == 0 ? 0 : element_count(layer.shape) / layer.cols;
  return layer;
}

Field row_major_field(TensorSpec tensor, size_t step_rows) {
  const size_t row_bytes =
      (tensor.shape.empty() ? 1 : tensor.shape.back()) * dtype_bits(tensor.dtype) / 8;
  return {std::move(tensor), 1, static_cast<uint32_t>(step_rows), row_bytes};
}

Field transposed_field(TensorSpec tensor, size_t step_rows, size_t step_bytes) {
  const auto segments = static_cast<uint32_t>(tensor.shape.front());
  return {std::move(tensor), segments, static_cast<uint32_t>(step_rows), step_bytes};
}

Field whole_field(TensorSpec tensor) {
  const size_t bytes = tensor.bytes();
  return {std::move(tensor), 1, Field::kWhole, bytes};
}

std::vector<Field> dense_fields_of(const Layer& layer) {
  if (layer.layout != nullptr) return layer.layout->fields(layer);
  Field field = row_major_field(static_cast<const TensorSpec&>(layer));
  if (layer.transposed) field.step_bytes = layer.cols * dtype_bytes(layer.dtype);
  return {field};
}

std::vector<Field> fields_of(const Layer& layer) {
  std::vector<Field> fields = dense_fields_of(layer);
  if (!layer.sparsity) return fields;
  const Sparsity& sparsity = *layer.sparsity;
  const auto rows_of = [&](const std::string& suffix, DType dtype, size_t cols) {
    return row_major_field({layer.name + suffix, dtype, {layer.rows, cols}});
  };
  const DType dtype = fields[0].dtype;
  const size_t slid_cols = sparsity.slid_cols(layer.cols);
  switch (sparsity.storage) {
    case Sparsity::Storage::Dense:
      if (layer.transposed) fields[0] = transposed_field(fields[0], 1, dtype_bytes(dtype));
      break;
    case Sparsity::Storage::Slid:
      fields[0] = rows_of("", dtype, slid_cols);
      break;
    case Sparsity::Storage::Compressed:
      fields[0] = rows_of("", dtype, sparsity.kept_cols(layer.cols));
      fields.push_back(
          rows_of("_positions", DType::I32,
                  packed_bytes(sparsity.runs(layer.cols), sparsity.position_bits()) / 4));
      break;
    case Sparsity::Storage::SlidPairs:
      fields[0] = rows_of("", dtype, slid_cols / 2);
      fields.push_back(rows_of("_meta", DType::U8, slid_cols / 4));
      break;
  }
  return fields;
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

void Strip::reset(std::span<const Field> fields, size_t first_row, size_t rows) {
  fields_ = fields;
  first_row_ = first_row;
  end_row_ = first_row + rows;
  windows_.clear();
  size_t total = 0;
  for (const Field& field : fields) {
    const size_t begin = first_row / field.step_rows * field.step_bytes;
    const size_t end = std::min(ceil_div(first_row + rows, field.step_rows) * field.step_bytes,
                                field.segment_bytes());
    windows_.push_back({total, begin, end - begin});
    total += round_up((end - begin) * field.segments, 64);
  }
  bytes_.resize(total);
}

size_t Strip::offset(size_t field, size_t row) const {
  const Window& window = windows_[field];
  return window.start + row / fields_[field].step_rows * fields_[field].step_bytes - window.begin;
}

void Strip::copy_scales(const Strip& from, size_t count) {
  for (size_t i = 1; i < count; ++i)
    std::memcpy(at(i, first_row_), from.at(i, first_row_), from.stride(i));
}

void Strip::read(std::span<const FileOffset> offsets) {
  for (size_t i = 0; i < fields_.size(); ++i) {
    const Window& window = windows_[i];
    offsets[i].file->gather(offsets[i].offset + window.begin, fields_[i].segment_bytes(),
                            fields_[i].segments, bytes_.data() + window.start, window.length);
  }
}

void Strip::write(std::span<const FileOffset> offsets) const {
  for (size_t i = 0; i < fields_.size(); ++i) {
    if (fields_[i].step_rows == Field::kWhole && first_row_ > 0) continue;
    const Window& window = windows_[i];
    const size_t stride = fields_[i].segment_bytes();
    const size_t together = window.length == stride ? fields_[i].segments : 1;
    for (size_t k = 0; k < fields_[i].segments; k += together) {
      offsets[i].file->write(offsets[i].offset + k * stride + window.begin,
                             bytes_.data() + window.start + k * window.length,
                             together * window.length);
    }
  }
}

}  // namespace bitpress
