#include "decoder/weights.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "base/error.h"
#include "codecs/sparse_row.h"
#include "source/reader.h"

namespace bitpress {
namespace {

std::vector<float> read_values(const Catalog& catalog, const std::string& name, size_t size) {
  const Matrix& matrix = catalog.require(name, 0, 0);
  if (element_count(matrix.layer.shape) != size) catalog.require(name, 1, size);
  return read_floats(matrix);
}

// Spreads a pruned weight over the columns that a sparse kernel multiplies.
void slide(Device& device, const Sparsity& sparsity, Linear& linear) {
  const Tensor dense = linear.weight.value();
  std::vector<int32_t> inputs(sparsity.slid_cols(dense.cols));
  for (size_t i = 0; i < inputs.size(); ++i)
    inputs[i] = static_cast<int32_t>(sparsity.source_col(i));
  linear.lifted = device.from_host(inputs);
  linear.weight = device.allocate(dense.rows, inputs.size());
  if (!device.computes()) return;

  SparseRow row;
  row.reset(DType::F32, dense.cols, sparsity.run);
  const std::vector<float> values = device.to_host(dense);
  std::vector<float> slid(dense.rows * inputs.size());
  for (size_t r = 0; r < dense.rows; ++r) {
    // The reader has checked the pattern.
    std::ignore = row.load(&values[r * dense.cols]);
    std::ignore = row.store_slid(&slid[r * inputs.size()]);
  }
  device.upload(slid.data(), linear.weight.value());
}

bool suits_sparse_cores(Device& device, const Weight& weight) {
  const std::optional<Scheme>& scheme = weight.scheme;
  return weight.is_rearranged() && scheme && scheme->bits == 8 && scheme->symmetric &&
         scheme->group_size == kPerRow && scheme->activations == Activations::PerToken &&
         device.has_sparse_cores(is_fp8(*scheme));
}

SlidCodes read_slid_codes(const Matrix& matrix, size_t first_row, size_t rows) {
  const Weight& stored = *matrix.view.weight;
  SlidCodes slid{.cols = stored.sparsity->slid_cols(stored.cols),
                 .run = stored.sparsity->run,
                 .fp8 = is_fp8(*stored.scheme)};
  slid.codes.resize(rows * slid.cols);
  SparseRow row;
  row.reset(slid.fp8 ? DType::F8E4M3 : DType::I8, stored.cols, slid.run);
  ViewReader reader;
  reader.open(matrix.view, first_row + rows);
  for (size_t done = 0; done < rows; done += kTileRows) {
    const Tile& tile = reader.codes(first_row + done, std::min(kTileRows, rows - done));
    for (size_t r = 0; r < tile.rows; ++r) {
      std::ignore = row.load(tile.row(r));
      std::ignore = row.store_slid(&slid.codes[(done + r) * slid.cols]);
      slid.scales.push_back(tile.scales[r]);
    }
  }
  return slid;
}

// Empty if the layer has none.
Tensor load_bias(Device& device, const Catalog& catalog, const Matrix& matrix, size_t first_row,
                 size_t rows) {
  const std::string name = matrix.layer.module() + ".bias";
  if (catalog.find(name) == nullptr) return {};
  const std::vector<float> bias = read_values(catalog, name, matrix.layer.rows);
  return device.from_host(std::span(bias).subspan(first_row, rows), rows);
}

}  // namespace

Catalog::Catalog(const Source& source) : source_(source) {
  source.require_decodable();
  for (const Weight& weight : source.weights()) {
    for (Matrix& matrix : as_modules(weight, source)) {
      std::string name = matrix.layer.name;
      matrices_.emplace(std::move(name), std::move(matrix));
    }
  }
}

const Matrix* Catalog::find(const std::string& name) const {
  const auto found = matrices_.find(name);
  return found == matrices_.end() ? nullptr : &found->second;
}

const Matrix& Catalog::require(const std::string& name, size_t rows, size_t cols) const {
  const Matrix* matrix = find(name);
  if (matrix == nullptr) {
    fail_tensor(source_.checkpoint().location().folder(), name,
                "is missing, and the model cannot run without it; check that config.json belongs "
                "to these weights");
  }
  const Layer& layer = matrix->layer;
  const Weight& weight = *matrix->view.weight;
  if (!is_float(layer.dtype)) {
    fail_tensor(weight.path(), weight.name, "is {}; only BF16, F16 and F32 weights can be run",
                dtype_name(layer.dtype));
  }
  if ((rows != 0 && layer.rows != rows) || (cols != 0 && layer.cols != cols)) {
    fail_tensor(weight.path(), name,
                "is {} by {}, but the config makes it {} by {}; check that config.json belongs to "
                "these weights",
                layer.rows, layer.cols, rows == 0 ? layer.rows : rows, cols);
  }
  return *matrix;
}

Tensor load_rows(Device& device, const Matrix& matrix, size_t first_row, size_t rows) {
  Tensor tensor = device.allocate(rows, matrix.layer.cols);
  if (!device.computes()) return tensor;
  ViewReader reader;
  reader.open(matrix.view, first_row + rows);
  for (size_t done = 0; done < rows; done += kTileRows) {
    const size_t count = std::min(kTileRows, rows - done);
    device.upload(reader.floats(first_row + done, count), tensor.row_range(done, count));
  }
  return tensor;
}

Tensor load_rows(Device& device, const Matrix& matrix, std::span<const int32_t> rows) {
  const size_t cols = matrix.layer.cols;
  const size_t at_once = matrix.view.weight->is_encoded() ? kTileRows : 1;
  std::vector<size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) { return rows[a] < rows[b]; });

  std::vector<float> values(rows.size() * cols);
  ViewReader reader;
  reader.open(matrix.view, matrix.layer.rows);
  const float* tile = nullptr;
  size_t first = 0;
  for (const size_t i : order) {
    const auto row = static_cast<size_t>(rows[i]);
    if (tile == nullptr || row >= first + at_once) {
      first = row / at_once * at_once;
      tile = reader.floats(first, std::min(at_once, matrix.layer.rows - first));
    }
    std::copy_n(tile + (row - first) * cols, cols, &values[i * cols]);
  }
  return device.from_host(values, cols);
}

Linear load_linear(Device& device, const Catalog& catalog, const Matrix& matrix, size_t first_row,
                   size_t rows) {
  const Weight& stored = *matrix.view.weight;
  const std::string module = matrix.layer.module();
  Linear linear{.bias = load_bias(device, catalog, matrix, first_row, rows),
                .matrix = &matrix,
                .scheme = stored.scheme};
  if (stored.scheme && stored.scheme->activations == Activations::Static) {
    linear.input_scale = read_values(catalog, module + ".input_scale", 1)[0];
    if (catalog.find(module + ".input_zero_point") != nullptr) {
      fail_tensor(stored.path(), module + ".input_zero_point",
                  "asks for asymmetric activations, which bitpress cannot run; `bitpress "
                  "dequantize` gives the weights alone");
    }
  }
  if (suits_sparse_cores(device, stored)) {
    linear.sparse = device.compress(read_slid_codes(matrix, first_row, rows));
    return linear;
  }
  linear.weight = load_rows(device, matrix, first_row, rows);
  if (stored.is_rearranged()) slide(device, *stored.sparsity, linear);
  return linear;
}

Linear& Weights::linear(const std::string& module, size_t outputs, size_t inputs) {
  if (const auto found = linears_.find(module); found != linears_.end()) return found->second;
  const Matrix& matrix = catalog_->require(prefix_ + module + ".weight", outputs, inputs);
  return linears_[module] = load_linear(*device_, *catalog_, matrix, 0, outputs);
}

void Weights::replace(const std::string& module, const Var& weight) {
  const Matrix& matrix =
      catalog_->require(prefix_ + module + ".weight", weight.rows(), weight.cols());
  linears_[module] = {weight, load_bias(*device_, *catalog_, matrix, 0, weight.rows()), &matrix};
}

std::vector<float> Weights::read(const std::string& name, size_t size) const {
  return read_values(*catalog_, prefix_ + name, size);
}

Tensor& Weights::vector(const std::string& name, size_t size, float offset) {
  if (const auto found = others_.find(name); found != others_.end()) return found->second;
  std::vector<float> values = read(name, size);
  for (float& value : values) value += offset;
  return others_[name] = device_->from_host(values, size);
}

Tensor& Weights::taps(const std::string& name, size_t channels, size_t width) {
  if (const auto found = others_.find(name); found != others_.end()) return found->second;
  const std::vector<float> stored = read(name, channels * width);
  std::vector<float> values(stored.size());
  for (size_t i = 0; i < stored.size(); ++i) values[i % width * channels + i / width] = stored[i];
  return others_[name] = device_->from_host(values, channels);
}

float Weights::scalar(const std::string& name) { return read(name, 1)[0]; }

uint64_t Weights::bytes() const {
  uint64_t floats = 0;
  for (const auto& entry : linears_) floats += entry.second.weight.value().size();
  for (const auto& entry : others_) floats += entry.second.size();
  return floats * sizeof(float);
}

}  // namespace bitpress
