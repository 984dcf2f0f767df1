// Shares tensors out to safetensors files, and writes their headers and their index.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/json.h"
#include "containers/container.h"

namespace bitpress {
namespace {

using Shard = std::span<OutputTensor>;

std::string_view name_of(const OutputTensor& tensor) { return tensor.spec->name; }

// Only a layer that is too large by itself passes the limit.
std::vector<Shard> fill_shards(std::span<OutputTensor> tensors, uint64_t max_shard_size) {
  constexpr size_t kMostTensors = 100'000;  // keeps a header far below the format's limit
  std::vector<Shard> shards{tensors.first(0)};
  uint64_t filled = 0;
  for (auto first = tensors.begin(), end = first; first != tensors.end(); first = end) {
    end = std::ranges::find_if(first + 1, tensors.end(), &OutputTensor::starts_layer);
    uint64_t bytes = 0;
    for (auto tensor = first; tensor != end; ++tensor) bytes += tensor->spec->bytes();
    if (filled > 0 && (filled + bytes > max_shard_size || shards.back().size() > kMostTensors)) {
      shards.emplace_back(first, 0);
      filled = 0;
    }
    filled += bytes;
    shards.back() = {shards.back().begin(), end};
  }
  return shards;
}

// A tensor's place among all. A large MoE has so many that copies would raise the peak of memory.
using Places = std::vector<uint32_t>;

Places by_name(std::span<const OutputTensor> tensors) {
  const auto name = [&](uint32_t place) { return name_of(tensors[place]); };
  Places places(tensors.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::sort(places, {}, name);
  if (const auto twice = std::ranges::adjacent_find(places, {}, name); twice != places.end()) {
    fail_tensor({}, tensors[*twice].spec->name,
                "would be written twice; keep the layer that it belongs to with --ignore");
  }
  return places;
}

std::string header_of(const Shard& tensors, std::string_view framework) {
  std::string header =
      std::string(8, '\0') + fmt::format(R"({{"__metadata__":{{"format":"{}"}})", framework);
  // Growing would leave freed copies in the heap. Room that stays unused takes no memory.
  size_t room = 100;
  for (const OutputTensor& entry : tensors) room += entry.spec->name.size() + 100;
  header.reserve(room);
  uint64_t offset = 0;
  for (const OutputTensor& entry : tensors) {
    const TensorSpec* tensor = entry.spec;
    fmt::format_to(std::back_inserter(header),
                   R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                   Json(tensor->name).dump(), dtype_name(tensor->dtype),
                   fmt::join(tensor->shape, ","), offset, offset + tensor->bytes());
    offset += tensor->bytes();
  }
  header += '}';
  header.resize(round_up(header.size(), 8), ' ');
  const uint64_t length = header.size() - 8;
  if (length > kMaxHeaderBytes) {
    fail("{} tensors are too many for one file's header; lower --max-shard-size", tensors.size());
  }
  std::memcpy(header.data(), &length, sizeof length);
  return header;
}

// Wider types come first, as in the reference writer, which keeps every tensor aligned.
OutputFile place_tensors(Shard& shard, size_t index, std::string name, std::string_view framework) {
  std::ranges::sort(shard, {}, name_of);
  std::ranges::stable_sort(shard, std::greater(),
                           [](const OutputTensor& tensor) { return tensor.spec->dtype; });
  OutputFile file{.name = std::move(name), .head = header_of(shard, framework)};
  file.size = file.head.size();
  for (const OutputTensor& tensor : shard) {
    *tensor.position = {index, file.size};
    file.size += tensor.spec->bytes();
  }
  return file;
}

// Written directly: as a tree, a large MoE's would take hundreds of megabytes.
std::string index_text(const Shard& tensors, const Places& order,
                       std::span<const OutputFile> files) {
  std::vector<std::string> names;
  uint64_t tensor_bytes = 0;
  for (const OutputFile& file : files) {
    names.push_back(fs::path(file.name).filename().string());
    tensor_bytes += file.size - file.head.size();
  }
  size_t size = 100;
  for (const OutputTensor& tensor : tensors)
    size += tensor.spec->name.size() + names[0].size() + 12;
  std::string text = fmt::format(
      "{{\n  \"metadata\": {{\n    \"total_size\": {}\n  }},\n  \"weight_map\": {{", tensor_bytes);
  text.reserve(size);
  for (const uint32_t place : order) {
    const OutputTensor& tensor = tensors[place];
    fmt::format_to(std::back_inserter(text), "{}\n    {}: \"{}\"", place == order[0] ? "" : ",",
                   Json(tensor.spec->name).dump(), names[tensor.position->file]);
  }
  text += "\n  }\n}";
  return text;
}

}  // namespace

std::vector<OutputFile> lay_out_safetensors(std::span<OutputTensor> tensors,
                                            const std::string& stem, uint64_t max_shard_size,
                                            std::string_view framework) {
  std::vector<Shard> shards = fill_shards(tensors, max_shard_size);
  std::vector<OutputFile> files;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string number =
        shards.size() == 1 ? "" : fmt::format("-{:05}-of-{:05}", i + 1, shards.size());
    files.push_back(place_tensors(shards[i], i, stem + number + ".safetensors", framework));
  }
  const Places order = by_name(tensors);
  if (shards.size() == 1) return files;
  std::string index = index_text(tensors, order, files);
  files.push_back({stem + ".safetensors.index.json", index.size(), std::move(index)});
  return files;
}

}  // namespace bitpress
