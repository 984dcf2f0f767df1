#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <memory>

// Memory and copies, by the CUDA runtime. All work is queued on the default stream.
namespace bitpress::cuda {

void check(cudaError_t status);

// It is freed in the stream's order, so it may be dropped while queued work still uses it.
std::shared_ptr<void> allocate(size_t bytes);

// Lets uploads overlap with the work that is queued before them. Each megabyte goes through pinned
// memory to a slot on the GPU by a second stream, and to its place when the first stream gets
// there.
class Uploader {
 public:
  Uploader();

  void upload(const void* from, void* to, size_t bytes);

 private:
  static constexpr size_t kSlotBytes = 1 << 20;
  static constexpr size_t kSlots = 128;

  struct Slot {
    std::shared_ptr<CUevent_st> arrived, emptied;
  };

  std::shared_ptr<void> pinned_, staged_;
  std::shared_ptr<CUstream_st> stream_;
  std::array<Slot, kSlots> slots_;
  size_t next_ = 0;
};

}  // namespace bitpress::cuda
