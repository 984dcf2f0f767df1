#include "device/cuda/cuda.h"

#include <optional>

#include "base/error.h"
#include "device/cuda/dense.h"
#include "device/cuda/launch.h"
#include "device/cuda/runtime.h"
#include "device/cuda/sparse.h"

namespace bitpress::cuda {
namespace {

constexpr int kLeastCapability = 80;
constexpr int kLeastFp8Capability = 89;

template <class Work>
std::string problem_of(const Work& work) {
  try {
    work();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

Devices::Gpu describe_gpu(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index));
  Devices::Gpu gpu{fmt::format("cuda:{}", index), properties.name,
                   10 * properties.major + properties.minor, properties.totalGlobalMem};
  if (gpu.capability < kLeastCapability)
    gpu.problem = fmt::format("it is sm_{}, and bitpress needs sm_80 or later", gpu.capability);
  return gpu;
}

class CudaDriver : public gpu::Driver {
 public:
  explicit CudaDriver(int index) : capability_(describe_gpu(index).capability) {
    uint64_t keep_all = UINT64_MAX;  // or each wait would hand freed memory back to the system
    check(cudaDeviceGetDefaultMemPool(&pool_, index));
    check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keep_all));
  }

  ~CudaDriver() override {
    cudaDeviceSynchronize();
    cudaMemPoolTrimTo(pool_, 0);
  }

  uint64_t free_bytes() override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    return free;
  }

  Memory allocate(size_t bytes) override { return cuda::allocate(bytes); }

  void upload(const void* from, void* to, size_t bytes) override {
    uploader_.upload(from, to, bytes);
  }

  void download(const void* from, void* to, size_t bytes) override {
    check(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToHost));
  }

  void launch(size_t items, const kernels::Kernel& kernel) override {
    cuda::launch(items, kernel);
    check(cudaGetLastError());
  }

  void gemm(const gpu::Gemm& gemm) override { dense_.gemm(gemm); }
  bool potrf(float* a, int n, int lda) override { return dense_.potrf(a, n, lda); }

  std::string sparse_problem(bool fp8) override {
    if (fp8 && capability_ < kLeastFp8Capability) return "FP8 needs a GPU of sm_89 or later";
    if (!sparse_ && sparse_problem_.empty())
      sparse_problem_ = problem_of([this] { sparse_.emplace(); });
    return sparse_problem_;
  }

  Memory compress(const gpu::SparseShape& shape, const void* dense) override {
    return sparse_.value().compress(shape, dense);
  }

  void multiply(const gpu::SparseProduct& product) override { sparse_.value().multiply(product); }

 private:
  int capability_;
  cudaMemPool_t pool_ = nullptr;
  DenseAlgebra dense_;
  Uploader uploader_;
  std::optional<SparseAlgebra> sparse_;
  std::string sparse_problem_;
};

}  // namespace

void find_gpus(Devices& devices) {
  devices.built_with_cuda = true;
  devices.problem = problem_of([&] {
    int version = 0;
    int count = 0;
    check(cudaDriverGetVersion(&version));
    if (version == 0) fail("no NVIDIA driver is installed (libcuda.so.1 is not found)");
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver)
      fail("the NVIDIA driver is too old for CUDA {}; update it", CUDART_VERSION / 1000);
    if (status != cudaSuccess) fail("no GPU is found ({})", cudaGetErrorString(status));
    for (int i = 0; i < count; ++i) devices.gpus.push_back(describe_gpu(i));
  });
}

void find_libraries(Devices& devices) {
  devices.libraries = {{"cuBLAS", "needed", problem_of(load_cublas)},
                       {"cuSOLVER", "needed", problem_of(load_cusolver)},
                       {"cuSPARSELt", "for slid layers", problem_of(load_cusparselt)}};
}

std::unique_ptr<gpu::Driver> open(int index) {
  check(cudaSetDevice(index));
  return std::make_unique<CudaDriver>(index);
}

}  // namespace bitpress::cuda
