#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace bitpress {

// A file on a server. Each read is a request, so reads should be few and long.
struct RemoteFile {
  static constexpr size_t kGoodRead = 8 << 20;

  uint64_t size = 0;
  std::function<void(uint64_t offset, void* data, size_t bytes)> read;
};

// An open file with positional reads and writes, which any number of threads may share.
// Every failure is an Error that names the file.
class File {
 public:
  enum class Mode { Read, Write };  // Write creates the file, and keeps what it holds

  File(std::filesystem::path path, Mode mode);
  File(std::filesystem::path path, std::shared_ptr<const RemoteFile> remote);  // only to read
  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  bool is_remote() const { return remote_ != nullptr; }
  uint64_t size() const;
  bool has_changed() const;  // since it was opened, by its time

  void read(uint64_t offset, void* data, size_t bytes) const;
  // Reads `runs` runs of `bytes` each, which start `stride` apart, and leaves no gaps between them.
  void gather(uint64_t offset, uint64_t stride, size_t runs, void* data, size_t bytes) const;
  void write(uint64_t offset, const void* data, size_t bytes) const;
  // Copies inside the kernel where the file systems allow.
  void copy_from(const File& source, uint64_t source_offset, uint64_t offset, size_t bytes) const;
  // Sets the size and claims the disk space, where the file system can.
  void allocate(uint64_t bytes) const;
  void truncate(uint64_t bytes) const;
  // Sends a range on its way to the disk without waiting, so that sync() finds little to do.
  void start_writeback(uint64_t offset, size_t bytes) const;
  void sync() const;
  // Takes an exclusive lock that ends with this object. False if it is held and `wait` is not set.
  bool lock(bool wait) const;

 private:
  [[noreturn]] void fail_errno(std::string_view action) const;

  std::filesystem::path path_;
  int fd_ = -1;
  int64_t modified_ = 0;  // when it was opened
  std::shared_ptr<const RemoteFile> remote_;
};

std::string read_file(const std::filesystem::path& path);
// Replaces the file's content, and syncs it.
void write_file(const std::filesystem::path& path, std::string_view content);
// The same through a temporary file, so that nobody sees a part of it.
void replace_file(const std::filesystem::path& path, std::string_view content);

}  // namespace bitpress
