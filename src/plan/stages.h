#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace bitpress {

// The parts of a method that --without can turn off, in the order in which they run.
enum class MethodStage : uint8_t {
  BuiltinText,
  OwnText,
  Sensitivity,
  Annealing,
  BlockTuning,
  Distilling
};

constexpr std::array<std::string_view, 6> kStageNames{"builtin-text", "own-text",     "sensitivity",
                                                      "annealing",    "block-tuning", "distilling"};

class StageSet {
 public:
  constexpr StageSet(std::initializer_list<MethodStage> stages = {}) {
    for (const MethodStage stage : stages) add(stage);
  }

  constexpr void add(MethodStage stage) { bits_ |= 1U << static_cast<unsigned>(stage); }
  bool has(MethodStage stage) const { return (bits_ >> static_cast<unsigned>(stage) & 1) != 0; }

  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (size_t i = 0; i < kStageNames.size(); ++i) {
      if (has(static_cast<MethodStage>(i))) all.emplace_back(kStageNames[i]);
    }
    return all;
  }

 private:
  unsigned bits_ = 0;
};

}  // namespace bitpress
