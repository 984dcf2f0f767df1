#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

namespace bitpress {

struct FreeAligned {
  size_t bytes = 0;
  void operator()(void* memory) const;
};
using AlignedMemory = std::unique_ptr<void, FreeAligned>;

// Aligned for any vector, and on huge pages when large.
AlignedMemory allocate_aligned(size_t bytes);

// Gives freed heap memory back to the system.
void trim_heap();

// Uninitialized scratch memory that only grows. Vector code may touch kSlack bytes past the end.
template <class T>
class Buffer {
  static_assert(std::is_trivial_v<T>);

 public:
  static constexpr size_t kSlack = 256;

  // Growing drops the content.
  T* resize(size_t count) {
    if (!memory_ || count * sizeof(T) + kSlack > memory_.get_deleter().bytes) {
      memory_.reset();
      memory_ = allocate_aligned(count * sizeof(T) + kSlack);
    }
    size_ = count;
    return data();
  }

  size_t size() const { return size_; }
  T* data() { return static_cast<T*>(memory_.get()); }
  const T* data() const { return static_cast<const T*>(memory_.get()); }
  T& operator[](size_t i) { return data()[i]; }
  const T& operator[](size_t i) const { return data()[i]; }

 private:
  AlignedMemory memory_;
  size_t size_ = 0;
};

}  // namespace bitpress
