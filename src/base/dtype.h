#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace bitpress {

// In the order of the safetensors reference writer, which stores the last ones first.
enum class DType : uint8_t {
  Bool,
  F4,
  F6E2M3,
  F6E3M2,
  U8,
  I8,
  F8E5M2,
  F8E4M3,
  F8E8M0,
  F8E4M3Fnuz,
  F8E5M2Fnuz,
  I16,
  U16,
  F16,
  BF16,
  I32,
  U32,
  F32,
  C64,
  F64,
  I64,
  U64,
};

std::string_view dtype_name(DType dtype);  // as safetensors spells it
std::optional<DType> parse_dtype(std::string_view name);
size_t dtype_bits(DType dtype);
inline size_t dtype_bytes(DType dtype) { return dtype_bits(dtype) / 8; }

// The three types that weights are computed from, and torch's names for them.
inline bool is_float(DType t) { return t == DType::BF16 || t == DType::F16 || t == DType::F32; }
std::string_view torch_name(DType dtype);
std::optional<DType> parse_float_name(std::string_view name);  // "bfloat16", "bf16", ...

using Shape = std::vector<size_t>;
size_t element_count(const Shape& shape);
std::string format_shape(const Shape& shape);

struct GgmlType;

struct TensorSpec {
  std::string name;
  DType dtype = DType::F32;
  Shape shape;
  const GgmlType* blocks = nullptr;  // if its bytes are rows of GGUF's blocks

  uint64_t bytes() const { return element_count(shape) * dtype_bits(dtype) / 8; }
};

constexpr size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }
constexpr size_t round_up(size_t a, size_t b) { return ceil_div(a, b) * b; }

}  // namespace bitpress
