// Compiles only if bitpress's declarations of cuSPARSELt agree with NVIDIA's header.

#include <cusparseLt.h>

#include <type_traits>

#include "device/cuda/sparselt_api.h"

using namespace bitpress::cuda::sparselt;

struct T {
  using Handle = cusparseLtHandle_t;
  using Matrix = cusparseLtMatDescriptor_t;
  using Matmul = cusparseLtMatmulDescriptor_t;
  using Selection = cusparseLtMatmulAlgSelection_t;
  using Plan = cusparseLtMatmulPlan_t;
  using Sparsity = cusparseLtSparsity_t;
  using Compute = cusparseComputeType;
  using Attribute = cusparseLtMatmulDescAttribute_t;
  using Algorithm = cusparseLtMatmulAlg_t;
};

#define CHECK(name, ...) \
  static_assert(std::is_same_v<decltype(cusparseLt##name), cusparseStatus_t(__VA_ARGS__)>);
BITPRESS_SPARSELT_FUNCTIONS(CHECK)

static_assert(std::is_same_v<decltype(cusparseLtGetErrorString), const char*(cusparseStatus_t)>);

template <class... Structs>
constexpr bool kFit = ((sizeof(Structs) <= sizeof(Opaque) && alignof(Structs) <= alignof(Opaque)) &&
                       ...);
static_assert(kFit<T::Handle, T::Matrix, T::Matmul, T::Selection, T::Plan>);

template <class... Enums>
constexpr bool kAreInts = ((sizeof(Enums) == sizeof(int)) && ...);
static_assert(kAreInts<T::Sparsity, T::Compute, T::Attribute, T::Algorithm>);

static_assert(CUSPARSELT_VERSION >= kLeastVersion);
static_assert(CUSPARSELT_SPARSITY_50_PERCENT == kHalfSparse);
static_assert(CUSPARSE_COMPUTE_32I == kComputeInt32 && CUSPARSE_COMPUTE_32F == kComputeF32);
static_assert(CUSPARSELT_MATMUL_ALPHA_VECTOR_SCALING == kAlphaIsVector);
static_assert(CUSPARSELT_MATMUL_ALG_DEFAULT == kDefaultAlgorithm);
