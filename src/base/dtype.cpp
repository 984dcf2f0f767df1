#include "base/dtype.h"

#include <fmt/format.h>

#include <array>
#include <functional>
#include <numeric>

#include "base/strings.h"

namespace bitpress {
namespace {

struct Info {
  std::string_view name;
  size_t bits;
};

// In the order of DType.
constexpr std::array<Info, 22> kInfo{{
    {"BOOL", 8},        {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"U8", 8},
    {"I8", 8},          {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8}, {"I16", 16},    {"U16", 16},    {"F16", 16},    {"BF16", 16},
    {"I32", 32},        {"U32", 32},    {"F32", 32},    {"C64", 64},    {"F64", 64},
    {"I64", 64},        {"U64", 64},
}};

}  // namespace

std::string_view dtype_name(DType dtype) { return kInfo[static_cast<size_t>(dtype)].name; }

size_t dtype_bits(DType dtype) { return kInfo[static_cast<size_t>(dtype)].bits; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kInfo.size(); ++i) {
    if (kInfo[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::string_view torch_name(DType dtype) {
  if (dtype == DType::BF16) return "bfloat16";
  return dtype == DType::F16 ? "float16" : "float32";
}

std::optional<DType> parse_float_name(std::string_view name) {
  if (name.starts_with("torch.")) name.remove_prefix(6);
  for (const DType dtype : {DType::BF16, DType::F16, DType::F32}) {
    if (name == torch_name(dtype) || lower(name) == lower(dtype_name(dtype))) return dtype;
  }
  return std::nullopt;
}

size_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>());
}

std::string format_shape(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace bitpress
