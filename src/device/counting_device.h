#pragma once

#include "device/device.h"
#include "device/memory_pool.h"

namespace bitpress {

// Seconds for one of each, with all of a device's threads at work.
struct Speeds {
  double fast_step = 0;   // a multiply-add of a large product
  double rough_step = 0;  // the same at other precisions
  double exact_step = 0;
  double element = 0;     // of the simplest kernel, out of the cache
  double fresh_byte = 0;  // of memory that the system has yet to provide
  double searched_weight = 0;
};

// Takes a few tenths of a second at most, on matrices that suit a model of this width.
Speeds measure_speeds(Device& device, size_t width);

// Does no work and holds no data, but adds up the time and the memory that `real` would take.
class CountingDevice : public Device {
 public:
  CountingDevice(const Device& real, const Speeds& speeds)
      : Device(1), takes_bf16_(real.takes_bf16()), speeds_(speeds) {}

  double seconds() const { return seconds_ + speeds_.fresh_byte * memory_.fresh_bytes(); }
  const MemoryPool& memory() const { return memory_; }

  bool computes() const override { return false; }
  bool takes_bf16() const override { return takes_bf16_; }
  void limit_memory(uint64_t bytes) override { memory_.set_limit(bytes); }
  void release_idle_memory() override { memory_.shrink_to(0); }
  void charge(HostWork kind, uint64_t numbers) override;

  Tensor allocate(size_t rows, size_t cols) override {
    return {{nullptr, rows, cols, cols}, memory_.take(rows * cols * sizeof(float))};
  }
  void upload(const void* /*from*/, const Floats& to) override {
    charge(HostWork::Copy, to.rows * to.cols);
  }
  void download(const Floats& from, void* /*to*/) override { upload(nullptr, from); }
  void run(size_t items, const kernels::Kernel& kernel) override;
  void multiply(const Product& product) override;
  void attend(const Attention& attention, const Floats& out) override;
  void attend_gradient(const Attention& attention, const Floats& dout,
                       const AttentionGradients& d) override;

 private:
  bool takes_bf16_;
  Speeds speeds_;
  MemoryPool memory_{false};
  double seconds_ = 0;
};

}  // namespace bitpress
