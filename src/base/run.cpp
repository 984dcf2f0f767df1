#include "base/run.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>

namespace bitpress {
namespace {

uint64_t free_memory() {
  uint64_t bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  std::ifstream meminfo("/proc/meminfo");
  for (std::string word; meminfo >> word;) {
    uint64_t kib = 0;
    if (word == "MemAvailable:" && meminfo >> kib) bytes = kib * 1024;
  }
  uint64_t container_limit = 0;
  if (std::ifstream("/sys/fs/cgroup/memory.max") >> container_limit) {
    bytes = std::min(bytes, container_limit);
  }
  return bytes;
}

}  // namespace

std::string_view version() { return BITPRESS_VERSION; }

size_t thread_count(const RunOptions& run) {
  if (run.threads > 0) return run.threads;
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1U, std::thread::hardware_concurrency());
}

uint64_t memory_budget(const RunOptions& run) {
  return run.memory > 0 ? run.memory : free_memory() / 2;
}

void warn(const RunOptions& run, const std::string& message) {
  if (run.on_warning) run.on_warning(message);
}

RunOptions serialized(RunOptions run) {
  const auto guard = [mutex = std::make_shared<std::mutex>()](auto& callback) {
    if (!callback) return;
    callback = [mutex, inner = callback](const auto& event) {
      const std::lock_guard lock(*mutex);
      inner(event);
    };
  };
  guard(run.on_progress);
  guard(run.on_warning);
  return run;
}

Meter::Meter(const RunOptions& run, std::string_view stage, uint64_t total, std::string_view unit,
             uint64_t done)
    : run_(run), progress_{stage, done, total, unit} {
  advance(0);
}

void Meter::advance(uint64_t amount) {
  if (!run_.on_progress) return;
  const std::lock_guard lock(mutex_);
  progress_.done += amount;
  run_.on_progress(progress_);
}

}  // namespace bitpress
