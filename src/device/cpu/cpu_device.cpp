#include "device/cpu/cpu_device.h"

#include <algorithm>
#include <cstring>

#include "base/dtype.h"
#include "base/thread_pool.h"
#include "codecs/cast.h"
#include "device/memory_pool.h"

namespace bitpress::cpu {
namespace {

void copy_rows(const float* from, size_t from_stride, float* to, size_t to_stride,
               const Floats& shape) {
  for (size_t r = 0; r < shape.rows; ++r)
    std::memcpy(to + r * to_stride, from + r * from_stride, shape.cols * sizeof(float));
}

class CpuDevice : public Device {
 public:
  using Device::Device;

  bool takes_bf16() const override { return true; }
  void limit_memory(uint64_t bytes) override { memory_.set_limit(bytes); }
  void release_idle_memory() override { memory_.shrink_to(0); }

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
    if (const auto* flip = std::get_if<kernels::Transpose>(&kernel)) return transpose(*flip);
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
  // By squares that stay in the cache. The portable kernel takes a line of it for each number.
  void transpose(const kernels::Transpose& flip) {
    constexpr size_t kSide = 128;
    const Floats& from = flip.x;
    threads().run(ceil_div(from.cols, kSide), [&](size_t task, size_t /*worker*/) {
      const size_t col = task * kSide;
      for (size_t row = 0; row < from.rows; row += kSide) {
        transpose_words(from[row] + col, from.stride * sizeof(float), flip.out[col] + row,
                        flip.out.stride * sizeof(float), std::min(kSide, from.rows - row),
                        std::min(kSide, from.cols - col));
      }
    });
  }

  MemoryPool memory_;
};

}  // namespace

std::unique_ptr<Device> make_device(size_t threads) { return std::make_unique<CpuDevice>(threads); }

}  // namespace bitpress::cpu
