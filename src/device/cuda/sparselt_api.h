#pragma once

#include <cusparse.h>

#include <cstddef>
#include <cstdint>

// The part of cuSPARSELt that bitpress calls. The library comes apart from the toolkit, so a build
// does without its header; a test compiles these declarations against that header.
namespace bitpress::cuda::sparselt {

// Its opaque structs have had from 512 to 11,072 bytes.
struct alignas(16) Opaque {
  std::byte bytes[16384];
};

struct OwnTypes {
  using Handle = Opaque;
  using Matrix = Opaque;
  using Matmul = Opaque;
  using Selection = Opaque;
  using Plan = Opaque;
  using Sparsity = int;
  using Compute = int;
  using Attribute = int;
  using Algorithm = int;
};

constexpr int kLeastVersion = 800;
constexpr int kHalfSparse = 0;
constexpr int kComputeInt32 = 0;
constexpr int kComputeF32 = 2;
constexpr int kAlphaIsVector = 5;
constexpr int kDefaultAlgorithm = 0;

// Each name follows "cusparseLt".
#define BITPRESS_SPARSELT_FUNCTIONS(X)                                                            \
  X(Init, T::Handle*)                                                                             \
  X(Destroy, const T::Handle*)                                                                    \
  X(GetProperty, libraryPropertyType, int*)                                                       \
  X(DenseDescriptorInit, const T::Handle*, T::Matrix*, int64_t, int64_t, int64_t, uint32_t,       \
    cudaDataType, cusparseOrder_t)                                                                \
  X(StructuredDescriptorInit, const T::Handle*, T::Matrix*, int64_t, int64_t, int64_t, uint32_t,  \
    cudaDataType, cusparseOrder_t, T::Sparsity)                                                   \
  X(MatDescriptorDestroy, const T::Matrix*)                                                       \
  X(MatmulDescriptorInit, const T::Handle*, T::Matmul*, cusparseOperation_t, cusparseOperation_t, \
    const T::Matrix*, const T::Matrix*, const T::Matrix*, const T::Matrix*, T::Compute)           \
  X(MatmulDescSetAttribute, const T::Handle*, T::Matmul*, T::Attribute, const void*, size_t)      \
  X(MatmulAlgSelectionInit, const T::Handle*, T::Selection*, const T::Matmul*, T::Algorithm)      \
  X(MatmulAlgSelectionDestroy, const T::Selection*)                                               \
  X(MatmulPlanInit, const T::Handle*, T::Plan*, const T::Matmul*, const T::Selection*)            \
  X(MatmulPlanDestroy, const T::Plan*)                                                            \
  X(MatmulGetWorkspace, const T::Handle*, const T::Plan*, size_t*)                                \
  X(Matmul, const T::Handle*, const T::Plan*, const void*, const void*, const void*, const void*, \
    const void*, void*, void*, cudaStream_t*, int32_t)                                            \
  X(SpMMACompressedSize2, const T::Handle*, const T::Matrix*, size_t*, size_t*)                   \
  X(SpMMACompress2, const T::Handle*, const T::Matrix*, int, cusparseOperation_t, const void*,    \
    void*, void*, cudaStream_t)

}  // namespace bitpress::cuda::sparselt
