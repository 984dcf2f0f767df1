#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_set>

#include "base/file.h"

namespace bitpress {

// Records which items of a job are written, so that a later run can skip them. One line each:
//
//   bitpress JOB BOOT     which job this is, and since which boot of the machine
//   piece 17              this item is written
//   synced 12             the first 12 items listed are on the disk
//
// After a kill the kernel still holds every write, so all items count. After a restart only the
// synced ones do.
class Journal {
 public:
  using Items = std::unordered_set<size_t>;

  // What an earlier run of the same job finished; nothing if the file is absent or another job's.
  static Items read(const std::filesystem::path& path, const std::string& job);

  static bool is_of(const std::filesystem::path& path, const std::string& job);

  Journal(const std::filesystem::path& path, const std::string& job, const Items& finished);

  // Both may be called from any thread.
  void add(size_t item);
  void sync(const std::function<void()>& sync_data);

 private:
  void append(const std::string& lines);

  File file_;
  std::mutex mutex_;
  uint64_t size_ = 0;
  uint64_t safe_size_ = 0;  // what no failed sync can have lost
  size_t items_ = 0;
};

}  // namespace bitpress
