#include <algorithm>
#include <set>
#include <tuple>

#include "base/error.h"
#include "plan/budget_curve.h"
#include "plan/planners.h"

namespace bitpress {
namespace {

struct Slot {
  const Part* part;
  Job::Spot* spot;
  const Weight* source;

  std::string_view name() const { return part->name; }
};

// A layer's parts stay together, and only a layer that is too large by itself passes the limit.
std::vector<std::vector<Slot>> fill_shards(Plan& plan, uint64_t max_shard_size) {
  constexpr size_t kMostTensors = 100'000;  // keeps a header far below the format's limit
  std::vector<std::vector<Slot>> shards(1);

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
      job.parts[i].name.shrink_to_fit();
      shards.back().push_back({&job.parts[i], &job.spots[i], job.source.weight});
    }
  }
  return shards;
}

// Sorts each shard's slots by name, and gives those of all in that order.
std::vector<Slot> sort_by_name(std::vector<std::vector<Slot>>& shards) {
  std::vector<Slot> all;
  for (std::vector<Slot>& slots : shards) {
    std::ranges::sort(slots, {}, &Slot::name);
    const auto added = all.insert(all.end(), slots.begin(), slots.end());
    std::ranges::inplace_merge(all, added, {}, &Slot::name);
  }
  if (const auto twice = std::ranges::adjacent_find(all, {}, &Slot::name); twice != all.end()) {
    fail_tensor(twice->source->path(), twice->part->name,
                "would be written twice; keep the layer that it belongs to with --ignore");
  }
  return all;
}

// Wider types come first, as in the reference writer, which keeps every tensor aligned.
OutputFile place_tensors(std::vector<Slot>& slots, size_t file_index) {
  std::ranges::stable_sort(slots, std::greater(),
                           [](const Slot& slot) { return slot.part->dtype; });
  std::vector<const TensorSpec*> tensors;
  tensors.reserve(slots.size());
  for (const Slot& slot : slots) tensors.push_back(slot.part);
  OutputFile file{.head = safetensors_header(tensors)};
  file.head.shrink_to_fit();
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

// Written directly: as a tree, a large MoE's would take hundreds of megabytes.
std::string index_text(const std::vector<Slot>& slots, std::span<const OutputFile> files) {
  std::vector<std::string> names;
  uint64_t tensor_bytes = 0;
  for (const OutputFile& file : files) {
    names.push_back(fs::path(file.name).filename().string());
    tensor_bytes += file.size - file.head.size();
  }
  size_t size = 100;
  for (const Slot& slot : slots) size += slot.name().size() + names[0].size() + 12;
  std::string text = fmt::format(
      "{{\n  \"metadata\": {{\n    \"total_size\": {}\n  }},\n  \"weight_map\": {{", tensor_bytes);
  text.reserve(size);
  for (const Slot& slot : slots) {
    fmt::format_to(std::back_inserter(text), "{}\n    {}: \"{}\"", &slot == slots.data() ? "" : ",",
                   Json(slot.part->name).dump(), names[slot.spot->file]);
  }
  text += "\n  }\n}";
  return text;
}

void add_shards(Plan& plan, uint64_t max_shard_size) {
  const Checkpoint& checkpoint = plan.source->checkpoint();
  std::vector<std::vector<Slot>> shards = fill_shards(plan, max_shard_size);
  const std::vector<Slot> by_name = sort_by_name(shards);
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name =
        checkpoint.stem() +
        (shards.size() == 1 ? "" : fmt::format("-{:05}-of-{:05}", i + 1, shards.size())) +
        ".safetensors";
    OutputFile& file = plan.files.emplace_back(place_tensors(shards[i], i));
    file.name = checkpoint.location().in_folder(name);
  }
  if (shards.size() > 1)
    add_text(plan, checkpoint.stem() + ".safetensors.index.json", index_text(by_name, plan.files));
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
  const std::string no_time(kClockWidth - 2, '0');
  add_text(plan, std::string(kSparseReportFile),
           sparse_report(*plan.sparse, input, output, sparse_shards(plan), no_time));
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
