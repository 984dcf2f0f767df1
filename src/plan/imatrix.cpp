#include "plan/imatrix.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/strings.h"
#include "containers/gguf.h"
#include "plan/planners.h"

namespace bitpress {
namespace {

// Where a matrix's sums lie.
struct StoredSums {
  uint64_t offset, count;
};

using SumsByName = std::map<std::string, StoredSums>;

[[noreturn]] void fail_no_imatrix(const File& file) {
  fail_file(file.path(),
            "is no imatrix, or is cut short; make one with `bitpress imatrix` or llama-imatrix");
}

// A count of entries; then for each a name after its length, a count of calls, and sums after
// theirs.
SumsByName list_older_sums(const File& file) {
  uint64_t at = 0;
  const auto skip = [&](uint64_t bytes) {
    if (bytes > file.size() - at) fail_no_imatrix(file);
    return std::exchange(at, at + bytes);
  };
  const auto number = [&](uint32_t most) -> uint64_t {
    uint32_t value = 0;
    file.read(skip(sizeof value), &value, sizeof value);
    if (value > most) fail_no_imatrix(file);
    return value;
  };
  SumsByName sums;
  for (uint64_t left = number(kMaxTensors); left > 0; --left) {
    std::string name(number(200), '\0');
    file.read(skip(name.size()), name.data(), name.size());
    skip(sizeof(uint32_t));
    const uint64_t count = number(INT32_MAX);
    sums[name] = {skip(count * sizeof(float)), count};
  }
  return sums;
}

SumsByName list_sums(const File& file) {
  std::string magic(std::min<uint64_t>(file.size(), 4), '\0');
  file.read(0, magic.data(), magic.size());
  if (magic != "GGUF") return list_older_sums(file);
  SumsByName sums;
  for (const StoredTensor& tensor : read_gguf(file).tensors) {
    if (!tensor.name.ends_with(kImatrixSums) || tensor.dtype != DType::F32) continue;
    sums[tensor.name.substr(0, tensor.name.size() - kImatrixSums.size())] = {
        tensor.offset, element_count(tensor.shape)};
  }
  return sums;
}

size_t count_imatrix_blocks(const auto& names) {
  std::set<std::string_view> blocks;
  for (const std::string_view name : names) {
    if (name.starts_with("blk.")) blocks.insert(split(name, '.')[1]);
  }
  return blocks.size();
}

}  // namespace

std::vector<ImatrixEntry> imatrix_entries(const Source& source) {
  std::vector<ImatrixEntry> entries;
  ImatrixEntry head;
  for (const Job& job : gguf_jobs(source)) {
    if (job.action != Job::Action::Quantize) continue;
    if (job.tensor == "output.weight" || (job.tensor == "token_embd.weight" && head.name.empty())) {
      head = {job.tensor, {job.layer}};
    } else if (job.tensor.starts_with("blk.")) {
      if (entries.empty() || entries.back().name != job.tensor) entries.push_back({job.tensor});
      entries.back().layers.push_back(job.layer);
    }
  }
  entries.push_back(std::move(head));
  return entries;
}

Imatrix::Imatrix(const fs::path& path, const Source& source) : file_(path, File::Mode::Read) {
  const SumsByName all = list_sums(file_);
  if (all.empty()) fail_no_imatrix(file_);
  const std::vector<ImatrixEntry> entries = imatrix_entries(source);
  for (const ImatrixEntry& entry : entries) {
    auto found = all.find(entry.name);
    if (found == all.end() && &entry == &entries.back()) found = all.find("output.weight");
    if (found == all.end()) continue;
    const StoredSums& sums = found->second;
    const size_t cols = entry.layers[0].cols;
    if (sums.count != cols * entry.layers.size()) {
      fail_tensor(path, entry.name,
                  "has {} sums, but this model needs {}; use an imatrix that was made for it",
                  sums.count, cols * entry.layers.size());
    }
    for (size_t i = 0; i < entry.layers.size(); ++i) {
      const Layer& layer = entry.layers[i];
      rows_[layer.name] = {sums.offset + i * cols * sizeof(float), cols, layer.order};
    }
  }
  std::vector<std::string_view> theirs;
  std::vector<std::string_view> ours;
  for (const auto& entry : all) theirs.emplace_back(entry.first);
  for (const ImatrixEntry& entry : entries) ours.emplace_back(entry.name);
  // One block more may be that for multi-token prediction.
  const size_t blocks = count_imatrix_blocks(theirs);
  if (const size_t own = count_imatrix_blocks(ours);
      rows_.empty() || blocks < own || blocks > own + 1) {
    fail_file(path, "is for another model, of {}; use an imatrix that was made for this one",
              count_of(blocks, "block"));
  }
}

std::vector<float> Imatrix::importance(const std::string& layer) const {
  const auto found = rows_.find(layer);
  if (found == rows_.end()) return {};
  const Row& row = found->second;
  std::vector<float> sums(row.cols);
  file_.read(row.offset, sums.data(), sums.size() * sizeof(float));
  if (!std::ranges::all_of(sums, [](float sum) { return std::isfinite(sum) && sum >= 0; }))
    fail_tensor(file_.path(), layer,
                "has sums that are negative or not finite; make the imatrix again");
  // The median, as a few tokens' huge activations can hold nearly all of these sums.
  std::vector<float> used = sums;
  std::erase(used, 0.0F);
  if (used.empty()) return {};
  std::ranges::nth_element(used, used.begin() + std::ssize(used) / 2);
  const double typical = used[used.size() / 2];
  std::vector<float> importance(sums.size());
  const bool is_moved = row.order && !row.order->cols.empty();
  for (size_t k = 0; k < sums.size(); ++k) {
    importance[is_moved ? row.order->cols[k] : k] =
        static_cast<float>(std::min(sums[k] / typical, 1e4) + 0.05);
  }
  return importance;
}

void use_imatrix(const fs::path& path, Plan& plan) {
  plan.imatrix = std::make_shared<const Imatrix>(path, *plan.source);
  for (const Job& job : plan.jobs) {
    const bool is_only_embedding = job.role.kind == Role::Kind::Embedding &&
                                   job.source.weight != plan.source->tied_embedding();
    if (job.action == Job::Action::Quantize && !is_only_embedding &&
        plan.imatrix->importance(job.layer.name).empty())
      plan.count_fallback("a guess from the weights, as the imatrix has nothing for it");
  }
}

}  // namespace bitpress
