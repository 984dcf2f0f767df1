// Shares tensors out to GGUF files, and writes their headers.

#include "base/error.h"
#include "base/ggml_types.h"
#include "containers/gguf.h"

namespace bitpress {
namespace {

class GgufHeader {
 public:
  template <class T>
  void add(T value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  void add_text(std::string_view text) {
    add<uint64_t>(text.size());
    bytes += text;
  }

  void add_entry(std::string_view key, const Json& value) {
    add_text(key);
    add(type_of(value));
    if (!value.is_array()) return add_value(type_of(value), value);
    const Type type = value.empty() ? kI32 : type_of(value[0]);
    add(type);
    add<uint64_t>(value.size());
    for (const Json& item : value) add_value(type, item);
  }

  void add_split_entries(size_t index, size_t count, size_t tensors) {
    for (const auto& [key, value] : {std::pair{"split.no", index}, {"split.count", count}}) {
      add_text(key);
      add(kU16);
      add<uint16_t>(value);
    }
    add_entry("split.tensors.count", static_cast<int32_t>(tensors));
  }

  void add_tensor(const TensorSpec& tensor, uint64_t offset) {
    const GgmlType* type =
        tensor.blocks != nullptr ? tensor.blocks : find_ggml_type(&GgmlType::dtype, tensor.dtype);
    if (type == nullptr)
      fail_tensor({}, tensor.name, "is {}, which GGUF cannot hold", dtype_name(tensor.dtype));
    Shape sides(tensor.shape.rbegin(), tensor.shape.rend());
    if (tensor.blocks != nullptr) sides[0] = sides[0] / type->bytes * type->weights;
    add_text(tensor.name);
    add<uint32_t>(sides.size());
    for (const uint64_t side : sides) add(side);
    add(type->id);
    add(offset);
  }

  std::string bytes = "GGUF";

 private:
  enum Type : uint32_t { kU16 = 2, kU32 = 4, kI32, kF32, kBool, kString, kList };

  static Type type_of(const Json& value) {
    if (value.is_number_integer()) return value.is_number_unsigned() ? kU32 : kI32;
    return value.is_number()    ? kF32
           : value.is_boolean() ? kBool
           : value.is_array()   ? kList
                                : kString;
  }

  void add_value(Type type, const Json& value) {
    if (type == kString) return add_text(value.get_ref<const std::string&>());
    if (type == kBool) return add<uint8_t>(value.get<bool>() ? 1 : 0);
    type == kF32 ? add(value.get<float>()) : add(value.get<int32_t>());
  }
};

uint64_t padded_bytes(const OutputTensor& tensor) {
  return round_up(tensor.spec->bytes(), kGgufAlignment);
}

// Only a tensor that is too large by itself passes the limit.
std::vector<std::span<OutputTensor>> fill_splits(std::span<OutputTensor> tensors, uint64_t limit) {
  std::vector<std::span<OutputTensor>> splits{tensors.first(0)};
  uint64_t filled = 0;
  for (OutputTensor& tensor : tensors) {
    if (filled > 0 && filled + padded_bytes(tensor) > limit) {
      splits.emplace_back(&tensor, 0);
      filled = 0;
    }
    filled += padded_bytes(tensor);
    splits.back() = {splits.back().data(), splits.back().size() + 1};
  }
  if (splits.size() > UINT16_MAX)
    fail("{} splits are more than GGUF can number; raise --max-shard-size", splits.size());
  return splits;
}

}  // namespace

std::vector<OutputFile> lay_out_gguf(std::span<OutputTensor> tensors, const Json& metadata,
                                     const std::string& stem, uint64_t max_split_size) {
  const std::vector<std::span<OutputTensor>> splits = fill_splits(tensors, max_split_size);
  const bool is_split = splits.size() > 1;
  std::vector<OutputFile> files;
  for (size_t i = 0; i < splits.size(); ++i) {
    GgufHeader header;
    header.add<uint32_t>(3);
    header.add<uint64_t>(splits[i].size());
    header.add<uint64_t>((i == 0 ? metadata.size() : 0) + (is_split ? 3 : 0));
    if (i == 0) {
      for (const auto& item : metadata.items()) header.add_entry(item.key(), item.value());
    }
    if (is_split) header.add_split_entries(i, splits.size(), tensors.size());
    uint64_t size = 0;
    for (const OutputTensor& tensor : splits[i]) {
      header.add_tensor(*tensor.spec, size);
      *tensor.position = {i, size};
      size += padded_bytes(tensor);
    }
    header.bytes.resize(round_up(header.bytes.size(), kGgufAlignment));
    for (const OutputTensor& tensor : splits[i]) tensor.position->offset += header.bytes.size();
    files.push_back({is_split ? fmt::format("{}-{:05}-of-{:05}.gguf", stem, i + 1, splits.size())
                              : stem + ".gguf",
                     header.bytes.size() + size, std::move(header.bytes)});
  }
  return files;
}

}  // namespace bitpress
