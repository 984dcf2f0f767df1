#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/dtype.h"

namespace bitpress {

// 2:L sparsity: at least two zeros in each run of L columns, L being even, from 4 to 16.
//
// Sliding spreads a run over L/2 - 1 windows of four columns that overlap by two, so that no window
// holds more than two weights. Lifting repeats the activations to match:
//
//   pruned   5 0 7 3 -8 0 6 4     slid    5 0 7 0   0 3 -8 0   0 0 6 4
//   inputs   a b c d  e f g h     lifted  a b c d   c d  e f   e f g h
struct Sparsity {
  enum class Storage : uint8_t {
    Dense,  // only pruned
    Slid,
    Compressed,  // the kept values, and which two columns each run drops
    SlidPairs,   // the original converter's: two values and their lanes for each window; only read
  };

  size_t run = 8;
  Storage storage = Storage::Slid;

  size_t slid_run() const { return 2 * run - 4; }
  size_t runs(size_t cols) const { return ceil_div(cols, run); }
  size_t slid_cols(size_t cols) const { return round_up(runs(cols) * slid_run(), 32); }
  size_t kept_cols(size_t cols) const { return runs(cols) * (run - 2); }
  // The column that a column of the slid matrix stands for; it may lie in the padding.
  size_t source_col(size_t slid_col) const {
    const size_t within = slid_col % slid_run();
    return slid_col / slid_run() * run + within / 4 * 2 + within % 4;
  }

  // Dropping columns i < j of a run has the position code j(j-1)/2 + i.
  size_t position_codes() const { return run * (run - 1) / 2; }
  int position_bits() const;

  bool operator==(const Sparsity&) const = default;
};

// Reads "2:8", or "6:8" for the same, to the run's length. Anything else is a usage error.
size_t parse_pattern(std::string_view text);
std::string sparsity_name(const Sparsity& sparsity);  // "2:8 slid"

// For each set of a run's nonzero columns, the set of slid columns that they move to, as bit masks.
// Each weight takes the first window that has room. kNoRoom if there are fewer than two zeros.
constexpr uint32_t kNoRoom = ~0U;
std::span<const uint32_t> slide_table(size_t run);

// For each position code, the mask of the run's columns that are kept.
std::span<const uint32_t> kept_table(size_t run);

// Restores a pruned row of `cols` values from its stored form. `index` is the row's positions
// (Compressed) or lanes (SlidPairs), and otherwise unused. False if the row breaks the form's
// rules, so that a sparse kernel would not compute the product of any one dense row.
[[nodiscard]] bool expand_row(const Sparsity& sparsity, DType dtype, size_t cols,
                              const void* values, const void* index, void* row);

}  // namespace bitpress
