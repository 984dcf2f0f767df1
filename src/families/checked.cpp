#include "families/checked.h"

#include <utility>

namespace bitpress {

Checked checked_of(std::string_view model_type) {
  using enum Checked::Result;
  static constexpr std::pair<std::string_view, Checked> kTypes[] = {
#include "families/checked.inc"
  };
  for (const auto& [type, checked] : kTypes) {
    if (type == model_type) return checked;
  }
  return {};
}

}  // namespace bitpress
