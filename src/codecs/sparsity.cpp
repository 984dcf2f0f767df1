#include "codecs/sparsity.h"

#include <array>
#include <bit>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress {
namespace {

constexpr size_t kLongestRun = 16;

uint32_t slide_mask(uint32_t nonzeros, size_t run) {
  uint32_t placed = 0;
  for (size_t window = 0; window < run / 2 - 1; ++window) {
    for (size_t lane = 0, held = 0; lane < 4 && held < 2; ++lane) {
      const uint32_t column = 1U << (2 * window + lane);
      if ((nonzeros & column) == 0) continue;
      nonzeros &= ~column;
      placed |= 1U << (4 * window + lane);
      ++held;
    }
  }
  return nonzeros == 0 ? placed : kNoRoom;
}

struct Tables {
  std::once_flag once;
  std::vector<uint32_t> slide;
  std::vector<uint32_t> kept;
};

const Tables& tables_for(size_t run) {
  static std::array<Tables, kLongestRun + 1> all;
  Tables& tables = all.at(run);
  std::call_once(tables.once, [&] {
    for (uint32_t mask = 0; mask < (1U << run); ++mask)
      tables.slide.push_back(slide_mask(mask, run));
    for (size_t j = 1; j < run; ++j) {
      for (size_t i = 0; i < j; ++i)
        tables.kept.push_back(((1U << run) - 1) & ~(1U << i | 1U << j));
    }
  });
  return tables;
}

}  // namespace

int Sparsity::position_bits() const {
  return static_cast<int>(std::bit_width(position_codes() - 1));
}

size_t parse_pattern(std::string_view text) {
  for (size_t run = 4; run <= kLongestRun; run += 2) {
    for (const size_t count : {size_t{2}, run - 2}) {
      if (trim(text) == fmt::format("{}:{}", count, run)) return run;
    }
  }
  fail_usage(
      "the pattern \"{}\" cannot slide to 2:4; use 2:4, 2:6, ... 2:16, for two zeros in each run "
      "of "
      "that many (6:8 means the same as 2:8)",
      text);
}

std::string sparsity_name(const Sparsity& sparsity) {
  constexpr std::array kNames{"pruned", "slid", "compressed", "slid and compressed"};
  return fmt::format("2:{} {}", sparsity.run, kNames[static_cast<size_t>(sparsity.storage)]);
}

std::span<const uint32_t> slide_table(size_t run) { return tables_for(run).slide; }

std::span<const uint32_t> kept_table(size_t run) { return tables_for(run).kept; }

}  // namespace bitpress
