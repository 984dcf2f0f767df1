#include <algorithm>
#include <set>
#include <tuple>
#include <unordered_set>

#include "base/error.h"
#include "plan/budget_curve.h"
#include "plan/planners.h"

namespace bitpress {
namespace {

struct Slot {
  const Part* part;
  Job::Spot* spot;
};

// A layer's parts stay together, and only a layer that is too large by itself passes the limit.
std::vector<std::vector<Slot>> fill_shards(Plan& plan, uint64_t max_shard_size) {
  constexpr size_t kMostTensors = 100'000;  // keeps a header far below the format's limit
  std::vector<std::vector<Slot>> shards(1);
  std::unordered_set<std::string_view> names;
  uint64_t filled = 0;
  for (Job& job : plan.jobs) {
    if (job.action == Job::Action::Omit) continue;
    job.parts = parts_of(job.layer);
    for (size_t i = 1; job.action == Job::Action::Transfer && i < job.source.weight->stored.size();
         ++i) {
      job.parts[i].shape = job.source.weight->stored[i]->shape;  // [N] stays [N]
    }
    job.spots.resize(job.parts.size());
    uint64_t bytes = 0;
    for (const Part& part : job.parts) bytes += part.bytes();
    if (filled > 0 && (filled + bytes > max_shard_size || shards.back().size() > kMostTensors)) {
      shards.emplace_back();
      filled = 0;
    }
    filled += bytes;
    for (size_t i = 0; i < job.parts.size(); ++i) {
      if (!names.insert(job.parts[i].name).second) {
        fail_tensor(job.source.weight->path(), job.parts[i].name,
                    "would be written twice; keep the layer that it belongs to with --ignore");
      }
      shards.back().push_back({&job.parts[i], &job.spots[i]});
    }
  }
  return shards;
}

// Wider types come first, as in the reference writer, which keeps every tensor aligned.
OutputFile place_tensors(std::vector<Slot>& slots, size_t file_index) {
  std::sort(slots.begin(), slots.end(), [](const Slot& a, const Slot& b) {
    return std::tie(b.part->dtype, a.part->name) < std::tie(a.part->dtype, b.part->name);
  });
  std::vector<const TensorSpec*> tensors;
  tensors.reserve(slots.size());
  for (const Slot& slot : slots) tensors.push_back(slot.part);
  OutputFile file{.head = safetensors_header(tensors)};
  file.size = file.head.size();
  for (const Slot& slot : slots) {
    *slot.spot = {file_index, file.size};
    file.size += slot.part->bytes();
  }
  return file;
}

void add_text(Plan& plan, const std::string& name, std::string text) {
  const uint64_t size = text.size();
  plan.files.push_back(
      {plan.source->checkpoint().location().in_folder(name), size, std::move(text)});
}

void add_document(Plan& plan, const std::string& name, const Json& content) {
  add_text(plan, name, dump_json(content));
}

void add_shards(Plan& plan, uint64_t max_shard_size) {
  const Checkpoint& checkpoint = plan.source->checkpoint();
  std::vector<std::vector<Slot>> shards = fill_shards(plan, max_shard_size);
  std::map<std::string_view, std::string> shard_of;
  uint64_t tensor_bytes = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name =
        checkpoint.stem() +
        (shards.size() == 1 ? "" : fmt::format("-{:05}-of-{:05}", i + 1, shards.size())) +
        ".safetensors";
    OutputFile& file = plan.files.emplace_back(place_tensors(shards[i], i));
    file.name = checkpoint.location().in_folder(name);
    tensor_bytes += file.size - file.head.size();
    if (shards.size() == 1) return;
    for (const Slot& slot : shards[i]) shard_of.emplace(slot.part->name, name);
  }
  Json index{{"metadata", {{"total_size", tensor_bytes}}}};
  Json& weight_map = index["weight_map"];
  for (const auto& [tensor, shard] : shard_of) append(weight_map, std::string(tensor), shard);
  add_document(plan, checkpoint.stem() + ".safetensors.index.json", index);
}

void add_side_files(Plan& plan) {
  const Location& location = plan.source->checkpoint().location();
  std::set<std::string> replaced{location.in_folder(std::string(kCurveFile))};
  if (!plan.keeps_manifest)
    replaced.insert(plan.source->manifest().files.begin(), plan.source->manifest().files.end());
  if (fs::exists(location.folder() / kSparseConfigFile)) {
    for (const std::string_view name : {kSparseConfigFile, kSparseReportFile})
      replaced.insert(location.in_folder(std::string(name)));
  }
  for (const OutputFile& file : plan.files) replaced.insert(file.name);
  for (const std::string& name : location.side_files) {
    if (replaced.contains(name)) continue;
    if (!location.has(name))
      fail_file(location.root / name,
                "is a link that leads nowhere; download it again, or remove it");
    plan.files.push_back({.name = name, .size = location.size_of(name), .is_copy = true});
  }
}

// The time taken has a fixed width, so that the plan knows the file's size.
void add_sparse_manifests(Plan& plan, const std::string& input, const std::string& output) {
  Json report = sparse_report(*plan.sparse, input, output, sparse_shards(plan));
  report["elapsed_time"] = std::string(kClockWidth - 2, '0');
  add_document(plan, std::string(kSparseReportFile), report);
  OutputFile& file = plan.files.back();
  file.clock_at = file.head.rfind('"') + 1 - kClockWidth;
  add_document(plan, std::string(kSparseConfigFile), sparse_config(*plan.sparse));
}

}  // namespace

void lay_out(Plan& plan, uint64_t max_shard_size, const std::string& input,
             const std::string& output) {
  plan.files.clear();
  add_shards(plan, max_shard_size);
  if (plan.sparse) add_sparse_manifests(plan, input, output);
  for (const auto& [name, content] : plan.documents) add_document(plan, name, content);
  if (plan.config != plan.source->checkpoint().config())
    add_document(plan, "config.json", plan.config);
  if (plan.budget) add_text(plan, std::string(kCurveFile), curve_text(*plan.budget));
  add_side_files(plan);
}

}  // namespace bitpress
