#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

namespace bitpress {

// SplitMix64. Unlike the standard distributions, it draws the same on every platform.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t next() {
    uint64_t x = state_ += 0x9E3779B97F4A7C15;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
  }
  uint64_t below(uint64_t bound) { return (next() >> 32) * bound >> 32; }  // bound < 2^32
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }

  template <class Items>
  void shuffle(Items& items) {
    for (size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
  }

 private:
  uint64_t state_;
};

// The seed of an unrelated stream for each `index` or `name`.
inline uint64_t derive_seed(uint64_t seed, uint64_t index) {
  return Random(Random(seed).next() ^ index).next();
}

inline uint64_t derive_seed(uint64_t seed, std::string_view name) {
  for (const char letter : name) seed = derive_seed(seed, static_cast<uint8_t>(letter));
  return seed;
}

}  // namespace bitpress
