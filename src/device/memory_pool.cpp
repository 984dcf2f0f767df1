#include "device/memory_pool.h"

#include <algorithm>
#include <bit>

#include "base/dtype.h"

namespace bitpress {

std::shared_ptr<void> MemoryPool::take(size_t wanted) {
  constexpr uint64_t kAlwaysKept = 4 << 20;
  // Sixteen sizes to an octave.
  const size_t bytes =
      round_up(std::max<size_t>(wanted, 1), std::max<size_t>(std::bit_floor(wanted) / 16, 64));
  most_used_ = std::max(most_used_, used_ + bytes);
  AlignedMemory memory;
  if (auto after = idle_.upper_bound(bytes); after != idle_.begin() && (--after)->first == bytes) {
    memory = std::move(idle_.extract(after).mapped());
  } else {
    const uint64_t most = std::min(limit_, most_used_ + most_used_ / 4 + kAlwaysKept);
    shrink_to(most - std::min<uint64_t>(most, bytes));
    if (is_real_)
      memory = allocate_aligned(bytes + Buffer<float>::kSlack);  // vectors read past the end
    fresh_ += bytes;
    most_held_ = std::max(most_held_, held_ += bytes);
  }
  used_ += bytes;
  const FreeAligned free = memory.get_deleter();
  return {memory.release(), [this, bytes, free](void* data) {
            idle_.emplace(bytes, AlignedMemory(data, free));
            used_ -= bytes;
          }};
}

void MemoryPool::shrink_to(uint64_t bytes) {
  while (held_ > bytes && !idle_.empty()) {
    // The least that is enough, or else the largest.
    auto freed = idle_.lower_bound(held_ - bytes);
    if (freed == idle_.end()) --freed;
    held_ -= freed->first;
    idle_.erase(freed);
  }
}

}  // namespace bitpress
