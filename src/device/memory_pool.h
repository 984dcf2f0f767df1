#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "base/buffer.h"

namespace bitpress {

// Hands freed memory out again, as fresh pages cost more than most kernels that fill them. It holds
// at most a quarter more than was ever in use at once.
class MemoryPool {
 public:
  // One that is not real only keeps the accounts, and gives null pointers.
  explicit MemoryPool(bool is_real = true) : is_real_(is_real) {}

  std::shared_ptr<void> take(size_t wanted);
  void set_limit(uint64_t bytes) { limit_ = bytes; }
  // Frees idle memory until it holds no more than this, or has none.
  void shrink_to(uint64_t bytes);

  uint64_t most_used() const { return most_used_; }
  uint64_t most_held() const { return most_held_; }
  uint64_t fresh_bytes() const { return fresh_; }  // all that it has asked the system for

 private:
  bool is_real_;
  std::multimap<size_t, AlignedMemory> idle_;
  uint64_t limit_ = UINT64_MAX;
  uint64_t used_ = 0, held_ = 0, most_used_ = 0, most_held_ = 0, fresh_ = 0;
};

}  // namespace bitpress
