#include "io/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <vector>

#include "base/error.h"

namespace bitpress {
namespace {

// A large model has more shards than the usual soft limit of 1024 open files.
bool raise_open_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= limit.rlim_max) return false;
  limit.rlim_cur = limit.rlim_max;
  return setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

int64_t modification_time(int fd) {
  struct stat status {};
  return fstat(fd, &status) == 0 ? status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec
                                 : 0;
}

std::string_view advice_for(int error) {
  if (error == ENOSPC || error == EDQUOT) return "; free some space and run the same command again";
  if (error == EACCES || error == EROFS) return "; check its permissions, or choose another path";
  return "";
}

}  // namespace

File::File(fs::path path, Mode mode) : path_(std::move(path)) {
  const int flags = O_CLOEXEC | (mode == Mode::Read ? O_RDONLY : O_RDWR | O_CREAT);
  fd_ = open(path_.c_str(), flags, 0666);
  if (fd_ < 0 && errno == EMFILE && raise_open_file_limit()) fd_ = open(path_.c_str(), flags, 0666);
  if (fd_ < 0) fail_errno("open");
  modified_ = modification_time(fd_);
}

File::File(fs::path path, std::shared_ptr<const RemoteFile> remote)
    : path_(std::move(path)), remote_(std::move(remote)) {}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      fd_(std::exchange(other.fd_, -1)),
      modified_(other.modified_),
      remote_(std::move(other.remote_)) {}

File::~File() {
  if (fd_ >= 0) close(fd_);
}

void File::fail_errno(std::string_view action) const {
  const int error = errno;
  fail_file(path_, "cannot {}: {}{}", action, std::strerror(error), advice_for(error));
}

bool File::has_changed() const { return modification_time(fd_) != modified_; }

uint64_t File::size() const {
  if (remote_) return remote_->size;
  struct stat status {};
  if (fstat(fd_, &status) != 0) fail_errno("read its size");
  return status.st_size;
}

void File::read(uint64_t offset, void* data, size_t bytes) const {
  if (remote_) return remote_->read(offset, data, bytes);
  for (size_t done = 0; done < bytes;) {
    const ssize_t got = pread(fd_, static_cast<char*>(data) + done, bytes - done, offset + done);
    if (got == 0) fail_file(path_, "ends early, at byte {}; did it change?", offset + done);
    if (got < 0 && errno != EINTR) fail_errno("read");
    if (got > 0) done += got;
  }
}

void File::gather(uint64_t offset, uint64_t stride, size_t runs, void* data, size_t bytes) const {
  char* const to = static_cast<char*>(data);
  if (bytes == stride) return read(offset, to, runs * bytes);
  if (!remote_) {
    for (size_t i = 0; i < runs; ++i) read(offset + i * stride, to + i * bytes, bytes);
    return;
  }
  std::vector<char> span;
  for (size_t first = 0, count = 0; first < runs; first += count) {
    count = std::min<size_t>(runs - first, RemoteFile::kGoodRead / stride + 1);
    span.resize((count - 1) * stride + bytes);
    read(offset + first * stride, span.data(), span.size());
    for (size_t i = 0; i < count; ++i)
      std::memcpy(to + (first + i) * bytes, span.data() + i * stride, bytes);
  }
}

void File::write(uint64_t offset, const void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t put =
        pwrite(fd_, static_cast<const char*>(data) + done, bytes - done, offset + done);
    if (put < 0 && errno != EINTR) fail_errno("write");
    if (put > 0) done += put;
  }
}

void File::copy_from(const File& source, uint64_t source_offset, uint64_t offset,
                     size_t bytes) const {
  size_t done = 0;
#ifdef __linux__
  while (done < bytes && !source.remote_) {
    auto from = static_cast<off_t>(source_offset + done);
    auto to = static_cast<off_t>(offset + done);
    const ssize_t copied = copy_file_range(source.fd_, &from, fd_, &to, bytes - done, 0);
    if (copied <= 0) break;  // the loop below does the rest, or names the cause
    done += copied;
  }
#endif
  std::vector<char> buffer(
      std::min<size_t>(bytes - done, source.remote_ ? RemoteFile::kGoodRead : 1 << 19));
  while (done < bytes) {
    const size_t piece = std::min(buffer.size(), bytes - done);
    source.read(source_offset + done, buffer.data(), piece);
    write(offset + done, buffer.data(), piece);
    done += piece;
  }
}

void File::allocate(uint64_t bytes) const {
#ifdef __linux__
  if (bytes > 0 && fallocate(fd_, 0, 0, static_cast<off_t>(bytes)) != 0 &&
      (errno == ENOSPC || errno == EDQUOT)) {
    fail_errno("claim its space");
  }
#endif
  truncate(bytes);
}

void File::truncate(uint64_t bytes) const {
  if (ftruncate(fd_, static_cast<off_t>(bytes)) != 0) fail_errno("set its size");
}

void File::start_writeback([[maybe_unused]] uint64_t offset, [[maybe_unused]] size_t bytes) const {
#ifdef __linux__
  sync_file_range(fd_, static_cast<off_t>(offset), static_cast<off_t>(bytes),
                  SYNC_FILE_RANGE_WRITE);
#endif
}

void File::sync() const {
  if (fsync(fd_) != 0 && errno != EINVAL) fail_errno("sync");
}

bool File::lock(bool wait) const {
  while (flock(fd_, LOCK_EX | (wait ? 0 : LOCK_NB)) != 0) {
    if (errno == EWOULDBLOCK) return false;
    if (errno != EINTR) break;  // a file system without locks
  }
  return true;
}

std::string read_file(const fs::path& path) {
  const File file(path, File::Mode::Read);
  if (fs::is_directory(path)) fail_file(path, "is a folder; name a file");
  std::string content(file.size(), '\0');
  file.read(0, content.data(), content.size());
  return content;
}

void write_file(const fs::path& path, std::string_view content) {
  const File file(path, File::Mode::Write);
  file.truncate(0);
  file.write(0, content.data(), content.size());
  file.sync();
}

void replace_file(const fs::path& path, std::string_view content) {
  const fs::path partial = fmt::format("{}.{}.partial", path.string(), getpid());
  try {
    write_file(partial, content);
    fs::rename(partial, path);
  } catch (...) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw;
  }
}

}  // namespace bitpress
