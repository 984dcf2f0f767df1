#pragma once

#include <cstddef>
#include <cstdint>

#include "base/buffer.h"
#include "codecs/sparsity.h"

namespace bitpress {

// Prunes, slides and compresses one row at a time, in its own type: I8, F8_E4M3, BF16, F16 or F32.
// The row is padded with zeros to whole runs, and these count among a run's two.
class SparseRow {
 public:
  void reset(DType dtype, size_t cols, size_t run);

  // Takes a row. False if it holds a NaN or an infinity.
  [[nodiscard]] bool load(const void* row);
  // Zeroes the two smallest magnitudes of each run; of equal ones, the first.
  void prune_by_magnitude();
  // Zeroes two columns of each run, drawn evenly from the generator that `stream` seeds.
  void prune_at_random(uint64_t stream);

  // These measure what they write, and are false if a run has fewer than two zeros.
  [[nodiscard]] bool store_dense(void* row);
  [[nodiscard]] bool store_slid(void* slid);
  [[nodiscard]] bool store_compressed(void* values, void* positions);

  // What the kernels work on.
  struct State {
    DType dtype;
    size_t cols;
    Sparsity sparsity;
    size_t padded_cols;
    Buffer<std::byte> row;
    Buffer<std::byte> keys;    // magnitudes, with a margin on either side
    Buffer<std::byte> phases;  // each column's place in its run
    Buffer<std::byte> slid;
    Buffer<uint8_t> codes;     // of the positions
    Buffer<uint8_t> nonzeros;  // a bit for each column
  };

 private:
  State state_{};
};

}  // namespace bitpress
