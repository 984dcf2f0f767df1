#include "codecs/sparse_row.h"

#include <bit>
#include <cstring>
#include <limits>

#include "codecs/pack.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/sparse_row.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace bitpress::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using State = SparseRow::State;

// Every type is handled as the signed integer T of its size.
template <class T>
using Tag = hn::CappedTag<T, 64 / sizeof(T)>;

constexpr size_t kMarginBytes = 64;  // before the keys: a run of the widest type

template <class T>
HWY_INLINE T* as(Buffer<std::byte>& buffer, size_t skip = 0) {
  return reinterpret_cast<T*>(buffer.data() + skip);
}

// Orders the values by magnitude. A float's bits do so once the sign is cleared.
template <class T>
HWY_INLINE hn::Vec<Tag<T>> key_of(hn::Vec<Tag<T>> value, bool is_integer) {
  const auto sign = hn::Set(Tag<T>(), std::numeric_limits<T>::min());
  return is_integer ? hn::Abs(value) ^ sign : hn::AndNot(sign, value);
}

template <class T>
bool finite(State& state) {
  if (state.dtype == DType::I8) return true;
  const Tag<T> d;
  const int64_t first_special = state.dtype == DType::F8E4M3 ? 0x7F
                                : state.dtype == DType::BF16 ? 0x7F80
                                : state.dtype == DType::F16  ? 0x7C00
                                                             : 0x7F800000;
  auto largest = hn::Zero(d);
  for (size_t k = 0; k < state.cols; k += hn::Lanes(d)) {
    largest = hn::Max(largest, key_of<T>(hn::LoadU(d, as<T>(state.row) + k), false));
  }
  return hn::AllTrue(d, largest < hn::Set(d, static_cast<T>(first_special)));
}

// Each lane counts the columns of its run that go before it, by comparing with its neighbours at
// every distance. That needs no shuffle, so it serves any length of run.
template <class T>
void prune(State& state) {
  const Tag<T> d;
  T* const row = as<T>(state.row);
  T* const keys = as<T>(state.keys, kMarginBytes);
  const T* const phases = as<T>(state.phases);
  const size_t cols = state.padded_cols;
  const auto run = static_cast<T>(state.sparsity.run);
  const bool is_integer = state.dtype == DType::I8;
  for (size_t k = 0; k < cols; k += hn::Lanes(d)) {
    hn::StoreU(key_of<T>(hn::LoadU(d, row + k), is_integer), d, keys + k);
  }
  const auto one = hn::Set(d, 1);
  for (size_t k = 0; k < cols; k += hn::Lanes(d)) {
    const auto key = hn::LoadU(d, keys + k);
    auto before = hn::LoadU(d, phases + k);  // neighbours left to visit on each side
    auto after = hn::Set(d, run - 1) - before;
    auto rank = hn::Zero(d);
    for (ptrdiff_t distance = 1; distance < run; ++distance, before -= one, after -= one) {
      const auto left = hn::AndNot(key<hn::LoadU(d, keys + k - distance), before> hn::Zero(d));
      const auto right = hn::And(hn::LoadU(d, keys + k + distance) < key, after > hn::Zero(d));
      rank = rank - hn::VecFromMask(d, left) - hn::VecFromMask(d, right);
    }
    hn::StoreU(hn::IfThenElseZero(rank > one, hn::LoadU(d, row + k)), d, row + k);
  }
}

// Sets a bit of state.nonzeros for each value that is not zero; -0 is zero.
template <class T>
void find_nonzeros(const T* values, size_t count, State& state) {
  const T magnitude = state.dtype == DType::I8 ? -1 : std::numeric_limits<T>::max();
  uint8_t* const bits = state.nonzeros.data();
#if HWY_TARGET == HWY_SCALAR
  std::memset(bits, 0, ceil_div(count, 8));
  for (size_t k = 0; k < count; ++k) bits[k / 8] |= ((values[k] & magnitude) != 0) << (k % 8);
#else
  const Tag<T> d;
  for (size_t k = 0; k < count; k += hn::Lanes(d)) {
    const auto nonzero = (hn::LoadU(d, values + k) & hn::Set(d, magnitude)) != hn::Zero(d);
    if constexpr (hn::MaxLanes(d) >= 8) {
      hn::StoreMaskBits(d, nonzero, bits + k / 8);
    } else {
      uint8_t few[8];
      hn::StoreMaskBits(d, nonzero, few);
      bits[k / 8] = k % 8 == 0 ? few[0] : bits[k / 8] | few[0] << (k % 8);
    }
  }
#endif
}

HWY_INLINE uint32_t bits_at(const uint8_t* bits, size_t first, size_t count) {
  uint32_t word = 0;
  std::memcpy(&word, bits + first / 8, sizeof word);
  return (word >> (first % 8)) & ((1U << count) - 1);
}

// The slid row is the lifted row with only the columns that the table picks.
template <class T>
bool slide(State& state) {
  const T* const row = as<T>(state.row);
  T* const slid = as<T>(state.slid);
  const Sparsity sparsity = state.sparsity;
  const size_t runs = sparsity.runs(state.cols);
  const uint32_t* const table = slide_table(sparsity.run).data();
  const uint8_t* const nonzeros = state.nonzeros.data();
  find_nonzeros(row, state.padded_cols, state);
#if HWY_TARGET != HWY_SCALAR
  const hn::Full128<T> d;
  const hn::Full128<uint8_t> bytes;
  alignas(16) uint8_t lifting[16];
  for (size_t i = 0; i < 16; ++i) {
    lifting[i] = (i / sizeof(T) / 4 * 2 + i / sizeof(T) % 4) * sizeof(T) + i % sizeof(T);
  }
  const auto shuffle = hn::Load(bytes, lifting);
#endif
  uint32_t all_placed = 0;
  for (size_t r = 0; r < runs; ++r) {
    const uint32_t placed = table[bits_at(nonzeros, r * sparsity.run, sparsity.run)];
    all_placed |= placed;
    const T* from = row + r * sparsity.run;
    T* to = slid + r * sparsity.slid_run();
#if HWY_TARGET == HWY_SCALAR
    for (size_t j = 0; j < sparsity.slid_run(); ++j)
      to[j] = (placed >> j & 1) != 0 ? from[j / 4 * 2 + j % 4] : 0;
#else
    for (size_t j = 0; j < sparsity.slid_run(); j += hn::Lanes(d)) {
      const uint64_t picks = placed >> j;
      const auto lifted =
          hn::TableLookupBytes(hn::BitCast(bytes, hn::LoadU(d, from + j / 2)), shuffle);
      const auto picked = hn::LoadMaskBits(d, reinterpret_cast<const uint8_t*>(&picks));
      hn::StoreU(hn::IfThenElseZero(picked, hn::BitCast(d, lifted)), d, to + j);
    }
#endif
  }
  const size_t used = runs * sparsity.slid_run();
  std::memset(slid + used, 0, (round_up(sparsity.slid_cols(state.cols), 64) - used) * sizeof(T));
  return all_placed != kNoRoom;
}

// How many bits are set, and whether any four in a row from a multiple of four have more than two.
HWY_INLINE std::pair<size_t, bool> count_bits(const uint8_t* bits, size_t count) {
  constexpr uint64_t kOnes = 0x1111111111111111;
  size_t set = 0;
  uint64_t crowded = 0;
  for (size_t k = 0; k < count; k += 64) {
    uint64_t word = 0;
    std::memcpy(&word, bits + k / 8, sizeof word);
    if (count - k < 64) word &= (uint64_t{1} << (count - k)) - 1;
    set += hwy::PopCount(word);
    const uint64_t sums =
        (word & kOnes) + (word >> 1 & kOnes) + (word >> 2 & kOnes) + (word >> 3 & kOnes);
    crowded |= (sums + kOnes) & (4 * kOnes);
  }
  return {set, crowded != 0};
}

// Checks the result itself, not the table that made it: it is 2:4, and no weight is missing.
template <class T>
bool slide_and_measure(State& state) {
  if (!slide<T>(state)) return false;
  const size_t weights = count_bits(state.nonzeros.data(), state.cols).first;
  const size_t slid_cols = state.sparsity.slid_cols(state.cols);
  find_nonzeros(as<T>(state.slid), slid_cols, state);
  return count_bits(state.nonzeros.data(), slid_cols) == std::pair{weights, false};
}

template <class T>
bool has_pattern(State& state) {
  const size_t run = state.sparsity.run;
  find_nonzeros(as<T>(state.row), state.padded_cols, state);
  size_t most = 0;
  for (size_t k = 0; k < state.padded_cols; k += run) {
    most = std::max(most, hwy::PopCount(bits_at(state.nonzeros.data(), k, run)));
  }
  return most <= run - 2;
}

// Drops each run's first two zeros. Leaves the values in state.slid and the codes in state.codes.
template <class T>
bool compress(State& state) {
  if (!has_pattern<T>(state)) return false;
  const size_t run = state.sparsity.run;
  const size_t runs = state.sparsity.runs(state.cols);
  const int half = 1 << (state.sparsity.position_bits() - 1);
  const uint8_t* const nonzeros = state.nonzeros.data();
  uint8_t* const codes = state.codes.data();
  for (size_t r = 0; r < runs; ++r) {
    const uint32_t zeros = ~bits_at(nonzeros, r * run, run);
    const size_t i = std::countr_zero(zeros);
    const size_t j = std::countr_zero(zeros & (zeros - 1));
    codes[r] = j * (j - 1) / 2 + i - half;
    // Three copies of a fixed length, each overwriting the excess of the one before.
    const T* from = as<T>(state.row) + r * run;
    T* to = as<T>(state.slid) + r * (run - 2);
    std::memcpy(to, from, 16 * sizeof(T));
    std::memcpy(to + i, from + i + 1, 16 * sizeof(T));
    std::memcpy(to + j - 1, from + j + 1, 16 * sizeof(T));
  }
  return true;
}

// NOLINTBEGIN(bugprone-macro-parentheses): a template's name takes none
#define BITPRESS_BY_SIZE(kernel)                                        \
  auto kernel##_any(State& state) {                                     \
    const size_t size = dtype_bytes(state.dtype);                       \
    if (size == 1) return kernel<int8_t>(state);                        \
    return size == 2 ? kernel<int16_t>(state) : kernel<int32_t>(state); \
  }
// NOLINTEND(bugprone-macro-parentheses)
BITPRESS_BY_SIZE(finite)
BITPRESS_BY_SIZE(prune)
BITPRESS_BY_SIZE(has_pattern)
BITPRESS_BY_SIZE(slide_and_measure)
BITPRESS_BY_SIZE(compress)
#undef BITPRESS_BY_SIZE

}  // namespace bitpress::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "base/random.h"

namespace bitpress {

HWY_EXPORT(finite_any);
HWY_EXPORT(prune_any);
HWY_EXPORT(has_pattern_any);
HWY_EXPORT(slide_and_measure_any);
HWY_EXPORT(compress_any);

void SparseRow::reset(DType dtype, size_t cols, size_t run) {
  State& state = state_;
  state.dtype = dtype;
  state.cols = cols;
  state.sparsity = {run};
  state.padded_cols = round_up(cols, run);
  const size_t size = dtype_bytes(dtype);
  const size_t room = round_up(state.padded_cols, 64) + 64;
  for (Buffer<std::byte>* buffer : {&state.row, &state.keys, &state.phases}) {
    std::memset(buffer->resize(room * size + 64), 0, room * size + 64);
  }
  for (size_t k = 0; k < room; ++k) state.phases[k * size] = static_cast<std::byte>(k % run);
  state.slid.resize(2 * room * size);
  state.codes.resize(room);
  std::memset(state.nonzeros.resize(room / 4), 0, room / 4);
}

bool SparseRow::load(const void* row) {
  std::memcpy(state_.row.data(), row, state_.cols * dtype_bytes(state_.dtype));
  return HWY_DYNAMIC_DISPATCH(finite_any)(state_);
}

void SparseRow::prune_by_magnitude() { HWY_DYNAMIC_DISPATCH(prune_any)(state_); }

void SparseRow::prune_at_random(uint64_t stream) {
  const size_t run = state_.sparsity.run;
  const size_t size = dtype_bytes(state_.dtype);
  const std::span<const uint32_t> kept = kept_table(run);
  Random random(stream);
  for (size_t k = 0; k < state_.padded_cols; k += run) {
    const uint32_t dropped = ~kept[random.below(kept.size())];
    for (const size_t column :
         {k + std::countr_zero(dropped), k + std::countr_zero(dropped & (dropped - 1))}) {
      for (size_t byte = 0; byte < size; ++byte) state_.row[column * size + byte] = {};
    }
  }
}

bool SparseRow::store_dense(void* row) {
  std::memcpy(row, state_.row.data(), state_.cols * dtype_bytes(state_.dtype));
  return HWY_DYNAMIC_DISPATCH(has_pattern_any)(state_);
}

bool SparseRow::store_slid(void* slid) {
  if (!HWY_DYNAMIC_DISPATCH(slide_and_measure_any)(state_)) return false;
  std::memcpy(slid, state_.slid.data(),
              state_.sparsity.slid_cols(state_.cols) * dtype_bytes(state_.dtype));
  return true;
}

bool SparseRow::store_compressed(void* values, void* positions) {
  if (!HWY_DYNAMIC_DISPATCH(compress_any)(state_)) return false;
  const Sparsity& sparsity = state_.sparsity;
  std::memcpy(values, state_.slid.data(),
              sparsity.kept_cols(state_.cols) * dtype_bytes(state_.dtype));
  pack_codes(reinterpret_cast<const int8_t*>(state_.codes.data()), sparsity.runs(state_.cols),
             sparsity.position_bits(), positions);
  return true;
}

}  // namespace bitpress
#endif
