// The library's epilogue takes one vector of scales, along the outputs, and only for INT8. Each
// token's scale must come after it and the bias after that, so those two are applied by the kernel
// that widens the sums, which the library cannot write as F32 either.

#include "base/dtype.h"
#include "device/gpu/gpu_device.h"

namespace bitpress::gpu {
namespace {

class CompressedLayer : public SparseLayer {
 public:
  CompressedLayer(Gpu gpu, const SlidCodes& weight)
      : gpu_(gpu),
        outputs_(weight.scales.size()),
        run_(static_cast<uint32_t>(weight.run)),
        shape_{round_up(outputs_, 32), weight.cols, weight.fp8},
        scales_(gpu.device.filled(1, shape_.outputs)) {
    gpu.device.upload(weight.scales.data(), scales_.col_range(0, outputs_));
    const Tensor dense = gpu.device.filled(shape_.outputs, shape_.inputs / 4);
    gpu.device.upload(weight.codes.data(), dense.row_range(0, outputs_));
    weight_ = gpu.driver.compress(shape_, dense.data);
  }

  Tensor apply(const Floats& x, const Floats& bias) const override {
    Device& device = gpu_.device;
    const size_t tokens = round_up(x.rows, 16);
    const Tensor windows = device.allocate(tokens, shape_.inputs / 4);
    const Tensor token_scales = device.allocate(tokens, 1);
    device.run(tokens, kernels::QuantizeAndLift{windows, token_scales, x, run_, shape_.fp8});
    const Tensor sums = device.allocate(tokens, shape_.outputs / 2);
    gpu_.driver.multiply({shape_, tokens, weight_.get(), windows.data,
                          shape_.fp8 ? nullptr : scales_.data, sums.data});
    Tensor out = device.allocate(x.rows, outputs_);
    device.run(out.rows,
               kernels::ScaleSums{out, sums, token_scales, shape_.fp8 ? scales_ : Tensor(), bias});
    return out;
  }

 private:
  Gpu gpu_;
  size_t outputs_;
  uint32_t run_;
  SparseShape shape_;
  Tensor scales_;
  Driver::Memory weight_;
};

}  // namespace

std::shared_ptr<SparseLayer> compress(Gpu gpu, const SlidCodes& weight) {
  return std::make_shared<CompressedLayer>(gpu, weight);
}

}  // namespace bitpress::gpu
