#include "families/loading.h"

#include <algorithm>

#include "base/strings.h"

namespace bitpress {

Loading loading_of(std::string_view model_type) {
  using enum Loading::SeparateExperts;
  static const std::pair<std::string_view, Loading> kByTypes[] = {
      {"llama4 llama4_text", {.separate_experts = LoadIfQuantized}},
      {"qwen3_vl_moe", {.separate_experts = LoadIfReplaced}},
      {"t5 mt5 umt5 longt5", {.probed_leaf = "wo"}},
  };
  for (const auto& [types, loading] : kByTypes) {
    if (std::ranges::count(split(types, ' '), model_type) > 0) return loading;
  }
  return {};
}

}  // namespace bitpress
