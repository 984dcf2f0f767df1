#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "bitpress/error.h"

namespace bitpress {

// A file on a server. Each read is a request, so reads should be few and long.
struct RemoteFile {
  static constexpr size_t kGoodRead = 8 << 20;

  uint64_t size = 0;
  std::function<void(uint64_t offset, void* data, size_t bytes)> read;
};

// What the file system tells of a file without reading it. All zeros if there is no such file.
struct Stamp {
  uint64_t inode = 0;
  int64_t born = 0;  // tells apart the files that have had one inode, where it is recorded
  uint64_t size = 0;
  int64_t modified = 0;
  int64_t changed = 0;  // the ctime, which no program can set back

  bool exists() const { return *this != Stamp(); }
  // Stays the same through writes and renaming.
  std::string identity() const;
  bool operator==(const Stamp&) const = default;
};

// A file is not as it was left: it is missing, cut short, or another file has its name.
class LostFile : public Error {
 public:
  LostFile(std::filesystem::path lost, std::string_view cause);

  std::filesystem::path path;
};

// An open file with positional reads and writes, which any number of threads may share.
// Every failure is an Error that names the file.
class File {
 public:
  // Write creates the file and Update does not; both keep what it holds.
  enum class Mode { Read, Write, Update };

  File(std::filesystem::path path, Mode mode);
  File(std::filesystem::path path, std::shared_ptr<const RemoteFile> remote);  // only to read
  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  bool is_remote() const { return remote_ != nullptr; }
  uint64_t size() const;
  // Throws LostFile on any other size. A write past a cut would hide it, by filling it with zeros.
  void require_size(uint64_t bytes) const;
  const Stamp& stamp() const { return stamp_; }  // when it was opened
  // Whether it was written since then, or another file took its name.
  bool has_changed() const;
  // Whether `name` leads to this very file.
  bool is_at(const std::filesystem::path& name) const;
  // For a folder: a path that leads to it even after another folder has taken its name. It holds
  // while this object lives. Where the system has no such paths, it is the name.
  std::filesystem::path pinned_path() const;

  // Closes the descriptor. From then on each call opens the file by its name, and throws LostFile
  // if that is another file's. Not for a locked file, nor while other threads use it.
  void release();
  // The same, but only if descriptors are running short: for one of any number of files.
  void release_if_many();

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
  // The other way: has the system read a range ahead of its use.
  void prefetch(uint64_t offset, size_t bytes) const;
  void sync() const;
  // Takes an exclusive lock that ends with this object. False if it is held and `wait` is not set.
  bool lock(bool wait) const;

 private:
  class Descriptor;

  int open_descriptor(bool create) const;
  [[noreturn]] void fail_errno(std::string_view action) const;

  std::filesystem::path path_;
  int fd_ = -1;
  Mode mode_ = Mode::Read;
  Stamp stamp_;
  std::shared_ptr<const RemoteFile> remote_;
};

Stamp stamp_of(const std::filesystem::path& path);  // follows links
bool is_mount_point(const std::filesystem::path& path);
// Exchanges two names in one step. False if the file system cannot.
bool swap_names(const std::filesystem::path& a, const std::filesystem::path& b);
// A short text in a file's extended attributes. File systems without them keep none.
void set_label(const std::filesystem::path& path, std::string_view label);
bool has_label(const std::filesystem::path& path, std::string_view label);

std::string read_file(const std::filesystem::path& path);
// Replaces the file's content, and syncs it.
void write_file(const std::filesystem::path& path, std::string_view content);
// The same through a temporary file, so that nobody sees a part of it.
void replace_file(const std::filesystem::path& path, std::string_view content);

}  // namespace bitpress
