#include "containers/container.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "containers/file_kinds.h"

namespace bitpress {
namespace {

constexpr std::string_view kFetchAgain = "download or save it again";

std::string read_header(const File& file) {
  std::string start(std::min<uint64_t>(file.size(), 16), '\0');
  file.read(0, start.data(), start.size());
  if (start.size() < 10) {
    fail_file(file.path(), "is truncated to {} bytes; {}", start.size(), kFetchAgain);
  }
  if (start.starts_with("version https")) {
    fail_file(file.path(), "is a Git LFS pointer, not the weights; run `git lfs pull`");
  }
  if (start[8] != '{' && (start.starts_with("PK\x03\x04") || start[0] == '\x80')) {
    fail_file(file.path(),
              "is a pickle file, which can run code when read; convert it to safetensors with "
              "transformers' save_pretrained()");
  }
  if (start.starts_with("GGUF"))
    fail_file(file.path(), "is a GGUF file; give it, or a link to it, a name that ends in .gguf");
  uint64_t length = 0;
  std::memcpy(&length, start.data(), sizeof length);
  if (start[8] == '{' && length > kMaxHeaderBytes) {
    fail_file(file.path(),
              "claims a header of {}, and the limit is {}; if it is not malformed, save it in more "
              "shards",
              format_bytes(length), format_bytes(kMaxHeaderBytes));
  }
  if (start[8] != '{') {
    fail_file(file.path(), "has a malformed header, or is not a safetensors file; {}", kFetchAgain);
  }
  if (length > file.size() - 8) {
    fail_file(file.path(), "is truncated inside its header; {}", kFetchAgain);
  }
  std::string header(length, '\0');
  file.read(8, header.data(), length);
  return header;
}

bool is_list_of_counts(const Json& list) {
  return list.is_array() && std::all_of(list.begin(), list.end(),
                                        [](const Json& n) { return n.is_number_unsigned(); });
}

StoredTensor read_entry(const File& file, const std::string& name, const Json& entry) {
  const Json& dtype = member(entry, "dtype");
  const Json& shape = member(entry, "shape");
  const Json& offsets = member(entry, "data_offsets");
  if (!dtype.is_string() || !is_list_of_counts(shape) || !is_list_of_counts(offsets) ||
      offsets.size() != 2) {
    fail_tensor(file.path(), name, "has a malformed header entry; {}", kFetchAgain);
  }
  const auto type = parse_dtype(dtype.get<std::string>());
  if (!type) fail_tensor(file.path(), name, "has the unknown dtype {}", dtype.dump());
  StoredTensor tensor{{name, *type, shape.get<Shape>()}, &file, offsets[0].get<uint64_t>()};

  uint64_t bits = dtype_bits(*type);
  bool overflow = false;
  for (const size_t size : tensor.shape) overflow |= __builtin_mul_overflow(bits, size, &bits);
  const auto end = offsets[1].get<uint64_t>();
  if (overflow || bits % 8 != 0 || end < tensor.offset || end - tensor.offset != bits / 8) {
    fail_tensor(file.path(), name, "is {} {}, which does not fit its offsets {} in the header; {}",
                dtype_name(*type), format_shape(tensor.shape), show_json(offsets), kFetchAgain);
  }
  return tensor;
}

}  // namespace

std::vector<StoredTensor> read_safetensors(const File& file, size_t known) {
  const std::string text = read_header(file);
  for (size_t at = 0; (at = text.find("\"data_offsets\"", at + 1)) != std::string::npos;) {
    if (++known > kMaxTensors)
      fail_file(file.path(),
                "takes the checkpoint past the limit of {} tensors; compress it in parts",
                kMaxTensors);
  }
  Json header;
  try {
    header = parse_json(text, {});
  } catch (const Error& error) {
    fail_file(file.path(), "has a malformed header ({}); {}", error.what(), kFetchAgain);
  }
  std::vector<StoredTensor> tensors;
  tensors.reserve(header.size());
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name != "__metadata__") tensors.push_back(read_entry(file, name, entry));
  }
  std::stable_sort(tensors.begin(), tensors.end(), [](const auto& a, const auto& b) {
    return a.offset != b.offset ? a.offset < b.offset : a.bytes() < b.bytes();
  });

  const uint64_t size = file.size();
  const uint64_t data_start = 8 + text.size();
  uint64_t end = data_start;
  for (StoredTensor& tensor : tensors) {
    if (tensor.offset != end - data_start) {
      fail_tensor(file.path(), tensor.name,
                  "overlaps its neighbour or leaves a gap in the header; {}", kFetchAgain);
    }
    tensor.offset = end;
    end += tensor.bytes();
    if (end > size) {
      fail_file(file.path(), "is truncated: it ends at byte {}, but {} runs to byte {}; {}", size,
                tensor.name, end, kFetchAgain);
    }
  }
  if (end != size) {
    fail_file(file.path(), "has {} after its last tensor; {}", count_of(size - end, "byte"),
              kFetchAgain);
  }
  return tensors;
}

bool same_bytes(const StoredTensor& a, const StoredTensor& b) {
  if (a.dtype != b.dtype || a.shape != b.shape) return false;
  std::vector<char> left(1 << 18);
  std::vector<char> right(left.size());
  for (uint64_t at = 0; at < a.bytes(); at += left.size()) {
    const size_t size = std::min<uint64_t>(left.size(), a.bytes() - at);
    a.file->read(a.offset + at, left.data(), size);
    b.file->read(b.offset + at, right.data(), size);
    if (std::memcmp(left.data(), right.data(), size) != 0) return false;
  }
  return true;
}

const Container& safetensors_container() {
  static const struct : Container {
    std::vector<StoredTensor> read(const File& file, size_t known) const override {
      return read_safetensors(file, known);
    }
    std::vector<OutputFile> lay_out(std::span<OutputTensor> tensors, const std::string& stem,
                                    uint64_t max_shard_size) const override {
      return lay_out_safetensors(tensors, stem, max_shard_size);
    }
  } container;
  return container;
}

}  // namespace bitpress
