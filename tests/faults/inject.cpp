// Loaded by LD_PRELOAD, this makes something go wrong at one of the calls that change the disk.
//
//   FAULT        kill, interrupt, stop, or full (that call and every later write find no space)
//   FAULT_AT     the call's number, from 1; or FAULT_BYTES, how many bytes are written before it
//   FAULT_TALLY  a file for the number of calls and of bytes, written at the end

#include <dlfcn.h>
#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

uint64_t setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::strtoull(value, nullptr, 10) : UINT64_MAX;
}

std::atomic<uint64_t> calls = 0;
std::atomic<uint64_t> written = 0;
std::atomic<bool> struck = false;

// True if a write must fail.
bool strikes(size_t bytes) {
  const uint64_t before = written.fetch_add(bytes);
  if (++calls < setting("FAULT_AT") && before < setting("FAULT_BYTES")) return false;
  const std::string_view fault = std::getenv("FAULT");
  if (fault == "full") {
    errno = ENOSPC;
    return true;
  }
  if (!struck.exchange(true)) raise(fault == "kill" ? SIGKILL : fault == "stop" ? SIGSTOP : SIGINT);
  return false;
}

template <class Result, class... Arguments>
Result call(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

template <class... Arguments>
int change(const char* name, Arguments... arguments) {
  strikes(0);
  return call<int>(name, arguments...);
}

__attribute__((destructor)) void write_tally() {
  const char* path = std::getenv("FAULT_TALLY");
  if (std::FILE* file = path != nullptr ? std::fopen(path, "w") : nullptr) {
    std::fprintf(file, "%lu %lu", calls.load(), written.load());
    std::fclose(file);
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

// Each write is cut in two, so that a fault can tear it.
ssize_t pwrite(int fd, const void* data, size_t bytes, off_t offset) {
  static thread_local bool halve = false;
  halve = !halve;
  if (halve) bytes -= bytes / 2;
  return strikes(bytes) ? -1 : call<ssize_t>("pwrite", fd, data, bytes, offset);
}

ssize_t copy_file_range(int in, off_t* from, int out, off_t* to, size_t bytes, unsigned flags) {
  return strikes(bytes) ? -1 : call<ssize_t>("copy_file_range", in, from, out, to, bytes, flags);
}

int fsync(int fd) { return strikes(0) ? -1 : call<int>("fsync", fd); }
int ftruncate(int fd, off_t size) { return change("ftruncate", fd, size); }
int mkdir(const char* path, mode_t mode) { return change("mkdir", path, mode); }
int remove(const char* path) { return change("remove", path); }
int unlinkat(int folder, const char* path, int flags) {
  return change("unlinkat", folder, path, flags);
}
int rename(const char* from, const char* to) { return change("rename", from, to); }
int renameat2(int a, const char* from, int b, const char* to, unsigned flags) {
  return change("renameat2", a, from, b, to, flags);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
