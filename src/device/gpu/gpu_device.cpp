#include "device/gpu/gpu_device.h"

#include <utility>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress::gpu {
namespace {

bool has_gaps(const Floats& matrix) { return matrix.rows > 1 && matrix.stride != matrix.cols; }
size_t bytes_of(const Floats& matrix) { return matrix.rows * matrix.cols * sizeof(float); }

class GpuDevice : public Device {
 public:
  GpuDevice(std::unique_ptr<Driver> driver, Settings settings)
      : Device(settings.threads),
        driver_(std::move(driver)),
        settings_(std::move(settings)),
        free_(driver_->free_bytes()) {}

  bool is_gpu() const override { return true; }

  void reserve(uint64_t bytes, std::string_view advice) override {
    if (bytes > free_) {
      fail("this needs at least {} of the GPU's memory, and {} is free; {}use --device cpu",
           format_bytes(bytes), format_bytes(free_), advice);
    }
    reserved_ = std::max(reserved_, bytes);
  }

  // What was reserved is a lower bound.
  uint64_t memory_budget(const RunOptions& run) const override {
    const uint64_t rest = free_ - std::min(free_, free_ / 16 + reserved_ * 3 / 2);
    return run.memory > 0 ? std::min(run.memory, rest) : rest;
  }

  Tensor allocate(size_t rows, size_t cols) override {
    Driver::Memory memory = driver_->allocate(std::max<size_t>(rows * cols, 1) * sizeof(float));
    return {{static_cast<float*>(memory.get()), rows, cols, cols}, std::move(memory)};
  }

  void upload(const void* from, const Floats& to) override {
    if (!has_gaps(to)) return driver_->upload(from, to.data, bytes_of(to));
    const Tensor packed = like(to);
    driver_->upload(from, packed.data, bytes_of(to));
    copy(packed, to);
  }

  void download(const Floats& from, void* to) override {
    const Tensor packed = has_gaps(from) ? copy_of(from) : Tensor{from};
    driver_->download(packed.data, to, bytes_of(from));
  }

  void run(size_t items, const kernels::Kernel& kernel) override {
    if (items > 0) driver_->launch(items, kernel);
  }

  void multiply(const Product& product) override { gpu::multiply(gpu(), allowed(product)); }

  void attend(const Attention& attention, const Floats& out) override {
    gpu::attend(gpu(), allowed(attention), out);
  }

  void attend_gradient(const Attention& attention, const Floats& dout,
                       const AttentionGradients& d) override {
    gpu::attend_gradient(gpu(), allowed(attention), dout, d);
  }

  // Our upper triangle is the lower one in column-major order.
  bool factor(const Floats& matrix) override {
    return driver_->potrf(matrix.data, static_cast<int>(matrix.rows),
                          static_cast<int>(matrix.stride));
  }

  bool has_sparse_cores(bool fp8) override {
    if (settings_.exact) return false;
    const std::string problem = driver_->sparse_problem(fp8);
    if (!problem.empty() && !std::exchange(warned_, true) && settings_.on_warning)
      settings_.on_warning("slid layers run as dense F32 ones, as " + problem);
    return problem.empty();
  }

  std::shared_ptr<SparseLayer> compress(const SlidCodes& weight) override {
    return gpu::compress(gpu(), weight);
  }

 private:
  Gpu gpu() { return {*this, *driver_}; }

  template <class Work>
  Work allowed(Work work) const {
    if (settings_.exact) work.precision = Precision::Exact;
    return work;
  }

  std::unique_ptr<Driver> driver_;
  Settings settings_;
  uint64_t free_;  // at the start
  uint64_t reserved_ = 0;
  bool warned_ = false;
};

}  // namespace

std::unique_ptr<Device> make_device(std::unique_ptr<Driver> driver, Settings settings) {
  return std::make_unique<GpuDevice>(std::move(driver), std::move(settings));
}

}  // namespace bitpress::gpu
