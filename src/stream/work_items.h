#pragma once

#include <string>
#include <vector>

#include "plan/plan.h"
#include "stream/worker.h"

namespace bitpress {

// The unit of work that a thread takes and the journal records. Items follow from the plan alone,
// so any number of threads can resume any run.
struct WorkItem {
  enum class Kind : uint8_t { Rows, TensorBytes, FileBytes };

  Kind kind;
  size_t index;  // of the job, or of the side file among the plan's files
  uint64_t first;
  uint64_t count;
  uint64_t source_bytes;
};

std::vector<WorkItem> work_items_of(const Plan& plan);

// The output file that an item lies in.
inline size_t file_of(const Plan& plan, const WorkItem& item) {
  return item.kind == WorkItem::Kind::FileBytes ? item.index
                                                : plan.jobs[item.index].positions[0].file;
}

// Differs whenever the bytes to be written might: by the plan, or by the source's files.
std::string fingerprint(const Plan& plan);
// Compares fingerprints from two machines, leaving out what their file systems may number
// otherwise.
bool is_same_plan(std::string_view fingerprint, std::string_view other);

[[noreturn]] void fail_changed(const std::filesystem::path& source);

// `file` is the item's file_of(). Throws LostFile if it has been cut short.
void write_item(const Plan& plan, const WorkItem& item, const File& file, Worker& worker,
                const LayerResult* prepared = nullptr);

// Calls `task` for each index below `count`, on threads that each have a Worker.
void with_workers(const Plan& plan, const RunOptions& run, size_t count,
                  const std::function<void(size_t, Worker&)>& task);

}  // namespace bitpress
