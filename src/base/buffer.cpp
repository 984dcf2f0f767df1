#include "base/buffer.h"

#include <sys/mman.h>

#include <cstdlib>

#include "base/dtype.h"
#include "base/error.h"
#include "base/strings.h"

namespace bitpress {
namespace {

// Large buffers are mapped directly, so that freeing one gives its memory back at once.
constexpr size_t kMapFrom = 1 << 20;
constexpr size_t kHugePage = 2 << 20;

}  // namespace

void FreeAligned::operator()(void* memory) const {
  if (bytes >= kMapFrom) {
    munmap(memory, bytes);
  } else {
    std::free(memory);
  }
}

AlignedMemory allocate_aligned(size_t bytes) {
  bytes = round_up(bytes, bytes >= kHugePage ? kHugePage : 64);
  void* memory = bytes >= kMapFrom ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                   : std::aligned_alloc(64, bytes);
  if (memory == nullptr || memory == MAP_FAILED) {
    fail("out of memory for a buffer of {}; try fewer --threads or a lower --memory",
         format_bytes(bytes));
  }
#ifdef MADV_HUGEPAGE
  if (bytes >= kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return AlignedMemory(memory, FreeAligned{bytes});
}

}  // namespace bitpress
