#include "device/cpu/cpu_device.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/launch.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#ifndef BITPRESS_VECTOR_TEAM
#define BITPRESS_VECTOR_TEAM
namespace bitpress::cpu {

// The compiler vectorizes these loops after inlining them into each target's run_items().
struct VectorTeam {
  template <class Body>
  void each(size_t n, const Body& body) const {
#pragma omp simd
    for (size_t i = 0; i < n; ++i) body(i);
  }

  template <class Term>
  float sum(size_t n, const Term& term) const {
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (size_t i = 0; i < n; ++i) total += term(i);
    return total;
  }

  template <class Term>
  float max(size_t n, const Term& term) const {
    float top = -INFINITY;
#pragma omp simd reduction(max : top)
    for (size_t i = 0; i < n; ++i) {
      const float value = term(i);
      top = value > top ? value : top;
    }
    return top;
  }

  template <class Body>
  void once(const Body& body) const {
    body();
  }
};

}  // namespace bitpress::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace bitpress::cpu::HWY_NAMESPACE {

template <class Kernel>
HWY_FLATTEN HWY_NOINLINE void run_items(const Kernel& shared, size_t begin, size_t end) {
  const Kernel kernel = shared;  // no store can then change its arguments
  for (size_t item = begin; item < end; ++item) kernel(VectorTeam{}, item);
}

template <size_t kIndex = 0>
void run_alternative(const kernels::Kernel& kernel, size_t begin, size_t end) {
  if (const auto* body = std::get_if<kIndex>(&kernel)) return run_items(*body, begin, end);
  if constexpr (kIndex + 1 < std::variant_size_v<kernels::Kernel>)
    run_alternative<kIndex + 1>(kernel, begin, end);
}

void run_kernel(const kernels::Kernel& kernel, size_t begin, size_t end) {
  run_alternative(kernel, begin, end);
}

}  // namespace bitpress::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitpress::cpu {

HWY_EXPORT(run_kernel);

void launch(const kernels::Kernel& kernel, size_t begin, size_t end) {
  HWY_DYNAMIC_DISPATCH(run_kernel)(kernel, begin, end);
}

}  // namespace bitpress::cpu
#endif
