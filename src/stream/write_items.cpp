#include "stream/write_items.h"

#include <deque>

#include "base/error.h"
#include "base/run.h"
#include "base/thread_pool.h"
#include "hub/hub.h"

namespace bitpress {

namespace {

void write_bytes(const Plan& plan, const WorkItem& item, const File& file, Worker& worker,
                 const LayerResult* prepared) {
  if (item.kind == WorkItem::Kind::FileBytes) {
    const File source = plan.source->checkpoint().location().open(plan.files[item.index].name);
    file.copy_from(source, item.first, item.first, item.count);
    if (source.size() != plan.files[item.index].size) fail_changed(source.path());
    file.start_writeback(item.first, item.count);
    return;
  }
  const Job& job = plan.jobs[item.index];
  std::vector<FileOffset> offsets;
  for (const ShardOffset& position : job.positions) offsets.push_back({&file, position.offset});
  uint64_t begin = item.first;
  uint64_t bytes = item.count;
  if (item.kind == WorkItem::Kind::TensorBytes) {
    const StoredTensor& source = *job.source.weight->stored[0];
    file.copy_from(*source.file, source.offset + begin, offsets[0].offset + begin, bytes);
  } else {
    worker.write_rows(job, item.first, item.count, offsets, prepared);
    const Field& field = job.fields[0];
    const bool is_last = item.first + item.count == job.layer.rows;
    begin = field.segments == 1 ? item.first * field.step_bytes : 0;
    bytes = field.segments == 1 ? item.count * field.step_bytes : is_last ? field.bytes() : 0;
  }
  if (bytes >= (256 << 10)) file.start_writeback(offsets[0].offset + begin, bytes);
}

}  // namespace

void fail_changed(const fs::path& source) {
  fail_file(source, "changed while it was read; run the same command again once it is whole");
}

void write_item(const Plan& plan, const WorkItem& item, const File& file, Worker& worker,
                const LayerResult* prepared) {
  const uint64_t size = plan.files[file_of(plan, item)].size;
  file.require_size(size);
  write_bytes(plan, item, file, worker, prepared);
  file.require_size(size);
}

void with_workers(const Plan& plan, const RunOptions& run, size_t count,
                  const std::function<void(size_t, Worker&)>& task) {
  RunOptions limits = run;
  if (run.threads == 0 && !plan.source->checkpoint().location().remote.empty())
    limits.threads = static_cast<int>(std::max(thread_count(run), kHubConnections));  // most wait
  ThreadPool pool(streaming_threads(limits));
  std::deque<Worker> workers;
  for (size_t i = 0; i < pool.size(); ++i) workers.emplace_back(plan);
  pool.run(count, [&](size_t i, size_t worker) { task(i, workers[worker]); });
}

}  // namespace bitpress
