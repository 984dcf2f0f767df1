#include "device/cpu/cpu_device.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "base/buffer.h"
#include "base/dtype.h"
#include "base/thread_pool.h"

namespace bitpress::cpu {
namespace {

// Hands freed memory out again: fresh pages cost more than most kernels that fill them.
class MemoryPool {
 public:
  std::shared_ptr<void> take(size_t wanted) {
    // Eight sizes to an octave, with room for a vector to read past the end.
    const size_t padded = wanted + Buffer<float>::kSlack;
    const size_t bytes = round_up(padded, std::bit_floor(padded) / 8);
    AlignedMemory memory;
    if (auto after = idle_.upper_bound(bytes);
        after != idle_.begin() && (--after)->first == bytes) {
      memory = std::move(idle_.extract(after).mapped());
      idle_bytes_ -= bytes;
    } else {
      if (idle_bytes_ > kMostIdleBytes) {
        idle_.clear();
        idle_bytes_ = 0;
      }
      memory = allocate_aligned(bytes);
    }
    const FreeAligned free = memory.get_deleter();
    return {memory.release(), [this, bytes, free](void* data) {
              idle_.emplace(bytes, AlignedMemory(data, free));
              idle_bytes_ += bytes;
            }};
  }

 private:
  static constexpr size_t kMostIdleBytes = 128 << 20;

  std::multimap<size_t, AlignedMemory> idle_;
  size_t idle_bytes_ = 0;
};

void copy_rows(const float* from, size_t from_stride, float* to, size_t to_stride,
               const Floats& shape) {
  for (size_t r = 0; r < shape.rows; ++r)
    std::memcpy(to + r * to_stride, from + r * from_stride, shape.cols * sizeof(float));
}

class CpuDevice : public Device {
 public:
  using Device::Device;

  Tensor allocate(size_t rows, size_t cols) override {
    std::shared_ptr<void> memory = memory_.take(rows * cols * sizeof(float));
    return {{static_cast<float*>(memory.get()), rows, cols, cols}, std::move(memory)};
  }

  void upload(const void* from, const Floats& to) override {
    copy_rows(static_cast<const float*>(from), to.cols, to.data, to.stride, to);
  }

  void download(const Floats& from, void* to) override {
    copy_rows(from.data, from.stride, static_cast<float*>(to), from.cols, from);
  }

  void run(size_t items, const kernels::Kernel& kernel) override {
    const size_t tasks = std::min(items, 4 * threads().size());
    threads().run(tasks, [&](size_t task, size_t /*worker*/) {
      launch(kernel, items * task / tasks, items * (task + 1) / tasks);
    });
  }

  void multiply(const Product& product) override { cpu::multiply(product, &threads()); }

  void attend(const Attention& attention, const Floats& out) override {
    cpu::attend(attention, out, threads());
  }

  void attend_gradient(const Attention& attention, const Floats& dout,
                       const AttentionGradients& d) override {
    cpu::attend_gradient(attention, dout, d, threads());
  }

 private:
  MemoryPool memory_;
};

}  // namespace

std::unique_ptr<Device> make_device(size_t threads) { return std::make_unique<CpuDevice>(threads); }

}  // namespace bitpress::cpu
