#pragma once

#include "stream/work_items.h"
#include "stream/worker.h"

namespace bitpress {

[[noreturn]] void fail_changed(const std::filesystem::path& source);

// `file` is the item's file_of(). Throws LostFile if it has been cut short.
void write_item(const Plan& plan, const WorkItem& item, const File& file, Worker& worker,
                const LayerResult* prepared = nullptr);

// Calls `task` for each index below `count`, on threads that each have a Worker.
void with_workers(const Plan& plan, const RunOptions& run, size_t count,
                  const std::function<void(size_t, Worker&)>& task);

}  // namespace bitpress
