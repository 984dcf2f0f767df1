#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "base/dtype.h"
#include "base/file.h"
#include "codecs/sparsity.h"
#include "codecs/tile.h"

namespace bitpress {

class Layout;

// A tensor's name without ".weight".
std::string module_of(const std::string& name);

// Where a format has rows or columns in another order than the model: the model's index for each
// stored one. An empty list leaves that side as it is.
struct StoredOrder {
  std::vector<uint32_t> rows, cols;
};

// What a format stores for a plain number x.
enum class ValueChange : uint8_t { None, PlusOne, MinusExp };

// The stored index for each of the model's, or the other way round.
std::vector<uint32_t> inverse_order(std::span<const uint32_t> order);

// A tensor as the model knows it (name, dtype and shape), and the matrix that is stored for it.
struct Layer : TensorSpec {
  size_t rows = 0;
  size_t cols = 0;
  bool transposed = false;  // the matrix is the tensor's transpose, not its rows
  ValueChange change = ValueChange::None;
  std::optional<Scheme> scheme;  // unset: plain numbers
  const Layout* layout = nullptr;
  std::optional<Sparsity> sparsity;
  std::shared_ptr<const StoredOrder> order;  // if any

  std::string module() const { return module_of(name); }
  bool is_rearranged() const { return sparsity && sparsity->storage != Sparsity::Storage::Dense; }
  // Whether the stored tensors are anything but the plain tensor itself.
  bool is_encoded() const {
    return layout != nullptr || is_rearranged() || order || change != ValueChange::None;
  }
  std::span<const uint32_t> row_order() const {
    return order ? order->rows : std::span<const uint32_t>();
  }
  std::span<const uint32_t> column_order() const {
    return order ? order->cols : std::span<const uint32_t>();
  }
};

// The scheme's name or the dtype's, and the sparsity's.
std::string storage_name(const Layer& layer);

// Whether it is one of the main model's experts.
bool is_expert(const Layer& layer);

// A plain layer whose matrix has a row for each run of the tensor's last axis.
Layer plain_layer(TensorSpec tensor);

// One of the tensors that store a layer, and where in it the layer's rows lie. The tensor is
// `segments` equal runs of bytes, and in each run every `step_rows` rows take `step_bytes`:
//
//   row-major:   [ rows 0 1 2 3 ...                        ]   one segment
//   transposed:  [ rows 0 1 2 3 ... ][ rows 0 1 2 3 ... ]...   a segment for each stored row
struct Field : TensorSpec {
  static constexpr uint32_t kWhole = UINT32_MAX;

  uint32_t segments = 1;  // narrow, as a large MoE's plan holds a million fields
  uint32_t step_rows = 1;
  size_t step_bytes = 0;

  size_t segment_bytes() const { return bytes() / segments; }
};

Field row_major_field(TensorSpec tensor, size_t step_rows = 1);
Field transposed_field(TensorSpec tensor, size_t step_rows, size_t step_bytes);
Field whole_field(TensorSpec tensor);  // belongs to no row in particular

// Where a field's first byte lies.
struct FileOffset {
  const File* file = nullptr;
  uint64_t offset = 0;
};

// The stored bytes of a range of a layer's rows, in memory.
class Strip {
 public:
  void reset(std::span<const Field> fields, size_t first_row, size_t rows);
  void read(std::span<const FileOffset> offsets);
  // Strips that are written must start at a multiple of kRowAlignment.
  void write(std::span<const FileOffset> offsets) const;

  // Takes all but the first of `count` fields from a strip of the same rows.
  void copy_scales(const Strip& from, size_t count);

  // The step that holds `row`, in the field's first segment; the next segment is stride() further.
  std::byte* at(size_t field, size_t row) { return bytes_.data() + offset(field, row); }
  const std::byte* at(size_t field, size_t row) const { return bytes_.data() + offset(field, row); }
  size_t stride(size_t field) const { return windows_[field].length; }
  std::span<const Field> fields() const { return fields_; }
  size_t first_row() const { return first_row_; }
  size_t end_row() const { return end_row_; }

 private:
  struct Window {
    size_t start;   // in bytes_
    size_t begin;   // within each segment of the field
    size_t length;  // of each segment's share
  };

  size_t offset(size_t field, size_t row) const;

  std::span<const Field> fields_;
  std::vector<Window> windows_;
  size_t first_row_ = 0;
  size_t end_row_ = 0;
  Buffer<std::byte> bytes_;
};

// Tiles start at multiples of kTileRows, and written strips at multiples of kRowAlignment.
constexpr size_t kTileRows = 32;
constexpr size_t kRowAlignment = 128;

// How a matrix lies in stored tensors. Layouts have no state, and only touch memory.
class Layout {
 public:
  virtual ~Layout() = default;
  virtual std::vector<Field> fields(const Layer& layer) const = 0;
  // `row` is the layer's row at which the tile starts.
  virtual void pack(const Layer& layer, const Tile& tile, size_t row, Strip& strip) const = 0;
  // The tile has been reset() to the rows that are wanted.
  virtual void unpack(const Layer& layer, const Strip& strip, size_t row, Tile& tile) const = 0;
};

// The tensors that store any layer: a plain one is its own only field.
std::vector<Field> fields_of(const Layer& layer);
// The same without sparsity, which changes the first field and may add a last one. A plain layer's
// rows are then the matrix's.
std::vector<Field> dense_fields_of(const Layer& layer);

// Sets the tile's group_of from a stored I32 index, unless that says the usual runs of columns.
void read_group_index(const Layer& layer, const std::byte* index, Tile& tile);

// A byte for each weight, under the tensor's own name and in its own shape:
//
//   KEY             I8 or F8_E4M3
//   KEY + suffix    float [ceil(N/block_rows), G], or one scale for the whole tensor
//   KEY_zero_point  I8, shaped like the scales; only if asymmetric, and only read
const Layout* byte_rows_layout(const std::string& scale_suffix);

// Integer codes packed along each row. For the tensor KEY, a matrix of N rows and K columns in
// G groups, at b bits:
//
//   KEY_packed      I32 [N, ceil(K*b/32)]
//   KEY_scale       float [N, G]
//   KEY_zero_point  I32 [ceil(N*b/32), G]   packed along N; only if asymmetric
struct PackedRows {
  bool padded = false;      // K is rounded up to whole groups
  bool with_shape = false;  // KEY_shape, I64 [2], holds N and K
  // These two are only read.
  bool with_group_index = false;  // KEY_g_idx, I32 [K]
  bool word_aligned = false;      // no code crosses a word, as in compressed-tensors up to 0.14
};

const Layout* packed_rows_layout(PackedRows options);

// One of GGUF's types, under the tensor's own name: U8, in its shape but for the last side.
const Layout* block_layout();

}  // namespace bitpress
