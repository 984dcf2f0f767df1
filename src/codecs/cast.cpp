#include "codecs/cast.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "codecs/codec.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/cast.cpp"
#include <hwy/foreach_target.h>

#include "codecs/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace bitpress::HWY_NAMESPACE {

// Applies `step` to whole vectors, and to the rest through a padded copy.
template <class From, class To, class Step>
HWY_INLINE void map_vectors(const void* from, void* to, size_t count, const Step& step) {
  const auto* in = static_cast<const From*>(from);
  auto* out = static_cast<To*>(to);
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) step(in + i, out + i);
  if (i == count) return;
  From last_in[kLanes] = {};
  To last_out[kLanes];
  std::memcpy(last_in, in + i, (count - i) * sizeof(From));
  step(last_in, last_out);
  std::memcpy(out + i, last_out, (count - i) * sizeof(To));
}

template <class Code, VF (*kDecode)(VU)>
void widen_from(const void* from, float* to, size_t count) {
  map_vectors<Code, float>(from, to, count, [](const Code* in, float* out) HWY_ATTR {
    store(kDecode(load_narrow<Code>(in)), out);
  });
}

template <class Code, VU (*kEncode)(VF)>
void narrow_to(const float* from, void* to, size_t count) {
  map_vectors<float, Code>(from, to, count, [](const float* in, Code* out) HWY_ATTR {
    store_narrow<Code>(kEncode(load(in)), out);
  });
}

void widen(const void* from, DType dtype, float* to, size_t count) {
  switch (dtype) {
    case DType::BF16:
      return widen_from<uint16_t, from_bf16>(from, to, count);
    case DType::F16:
      return widen_from<uint16_t, from_f16>(from, to, count);
    case DType::F8E4M3:
      return widen_from<uint8_t, from_fp8>(from, to, count);
    case DType::I8:
      return map_vectors<int8_t, float>(from, to, count, [](const int8_t* in, float* out) HWY_ATTR {
        store(load_int8(in), out);
      });
    case DType::F8E8M0:
      for (size_t i = 0; i < count; ++i) {
        to[i] = std::ldexp(1.0F, static_cast<const uint8_t*>(from)[i] - 127);
      }
      return;
    case DType::F64:
      std::copy_n(static_cast<const double*>(from), count, to);
      return;
    default:
      std::memcpy(to, from, count * sizeof(float));
  }
}

void narrow(const float* from, DType dtype, void* to, size_t count) {
  if (dtype == DType::BF16) return narrow_to<uint16_t, to_bf16>(from, to, count);
  if (dtype == DType::F16) return narrow_to<uint16_t, to_f16>(from, to, count);
  if (dtype == DType::F8E4M3) return narrow_to<uint8_t, to_fp8>(from, to, count);
  if (dtype == DType::F8E8M0) {
    for (size_t i = 0; i < count; ++i)
      static_cast<uint8_t*>(to)[i] = std::bit_cast<uint32_t>(from[i]) >> 23;
    return;
  }
  std::memcpy(to, from, count * sizeof(float));
}

void decode_row(const Tile& tile, size_t row, float* to) {
  tile.scheme.codec->decode(tile.row(row), to, tile.cols);
  const float* scales = &tile.scales[row * tile.groups];
  const int8_t* zeros = &tile.zeros[row * tile.groups];
  if (!tile.group_of.empty()) {
    for (size_t k = 0; k < tile.cols; ++k) {
      to[k] = (to[k] - zeros[tile.group_of[k]]) * scales[tile.group_of[k]];
    }
    return;
  }
  const size_t group_cols = tile.scheme.group_cols(tile.cols);
  for (size_t group = 0, k = 0; group < tile.groups; ++group) {
    const size_t end = std::min(k + group_cols, tile.cols);
    const float zero = zeros[group];
    const float scale = scales[group];
    for (; k + kLanes <= end; k += kLanes)
      store((load(to + k) - splat(zero)) * splat(scale), to + k);
    for (; k < end; ++k) to[k] = (to[k] - zero) * scale;
    for (size_t i = group * group_cols; !tile.offsets.empty() && i < end; ++i)
      to[i] -= tile.offsets[row * tile.groups + group];
  }
}

float max_magnitude(const float* values, size_t count) {
  // As integers, infinity and NaN are larger than every finite magnitude.
  VU largest = mask(0);
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    largest = hn::Max(largest, bits_of(hn::Abs(load(values + i))));
  }
  uint32_t bits = hn::GetLane(hn::MaxOfLanes(DU(), largest));
  for (; i < count; ++i) bits = std::max(bits, std::bit_cast<uint32_t>(std::abs(values[i])));
  return std::bit_cast<float>(bits);
}

void add_column_squares(const float* values, size_t rows, size_t cols, float* sums) {
  for (const float* row = values; row < values + rows * cols; row += cols) {
    size_t k = 0;
    for (; k + kLanes <= cols; k += kLanes)
      store(load(sums + k) + load(row + k) * load(row + k), sums + k);
    for (; k < cols; ++k) sums[k] += row[k] * row[k];
  }
}

void transpose_words(const void* from, size_t from_stride, void* to, size_t to_stride, size_t rows,
                     size_t cols) {
  const auto source = [=](size_t r, size_t c) {
    return reinterpret_cast<const uint32_t*>(static_cast<const char*>(from) + r * from_stride) + c;
  };
  const auto target = [=](size_t r, size_t c) {
    return reinterpret_cast<uint32_t*>(static_cast<char*>(to) + c * to_stride) + r;
  };
  const size_t whole_rows = rows - rows % kLanes;
  const size_t whole_cols = cols - cols % kLanes;
  for (size_t c = 0; c < whole_cols; c += kLanes) {
    for (size_t r = 0; r < whole_rows; r += kLanes) {
      VU square[kLanes];
#pragma GCC unroll 16
      for (size_t i = 0; i < kLanes; ++i) square[i] = hn::LoadU(DU(), source(r + i, c));
      transpose_square(square);
#pragma GCC unroll 16
      for (size_t i = 0; i < kLanes; ++i) hn::StoreU(square[i], DU(), target(r, c + i));
    }
  }
  for (size_t r = 0; r < rows; ++r) {
    for (size_t c = r < whole_rows ? whole_cols : 0; c < cols; ++c) {
      std::memcpy(target(r, c), source(r, c), sizeof(uint32_t));
    }
  }
}

}  // namespace bitpress::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bitpress {

HWY_EXPORT(widen);
HWY_EXPORT(narrow);
HWY_EXPORT(decode_row);
HWY_EXPORT(max_magnitude);
HWY_EXPORT(add_column_squares);
HWY_EXPORT(transpose_words);

bool can_widen(DType dtype) {
  return is_float(dtype) || dtype == DType::F64 || dtype == DType::F8E4M3 ||
         dtype == DType::F8E8M0 || dtype == DType::I8;
}

void widen(const void* from, DType dtype, float* to, size_t count) {
  HWY_DYNAMIC_DISPATCH(widen)(from, dtype, to, count);
}

void narrow(const float* from, DType dtype, void* to, size_t count) {
  HWY_DYNAMIC_DISPATCH(narrow)(from, dtype, to, count);
}

void decode_row(const Tile& tile, size_t row, float* to) {
  HWY_DYNAMIC_DISPATCH(decode_row)(tile, row, to);
  if (tile.columns.empty()) return;
  const std::vector<float> stored(to, to + tile.cols);
  for (size_t k = 0; k < tile.cols; ++k) to[tile.columns[k]] = stored[k];
}

float max_magnitude(const float* values, size_t count) {
  return HWY_DYNAMIC_DISPATCH(max_magnitude)(values, count);
}

void add_column_squares(const float* values, size_t rows, size_t cols, float* sums) {
  HWY_DYNAMIC_DISPATCH(add_column_squares)(values, rows, cols, sums);
}

void transpose_words(const void* from, size_t from_stride, void* to, size_t to_stride, size_t rows,
                     size_t cols) {
  HWY_DYNAMIC_DISPATCH(transpose_words)(from, from_stride, to, to_stride, rows, cols);
}

}  // namespace bitpress
#endif
