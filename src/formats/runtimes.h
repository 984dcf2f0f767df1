#pragma once

#include <string>
#include <vector>

#include "bitpress/summary.h"
#include "formats/format.h"

namespace bitpress {

// Values of RuntimeSupport::basis.
constexpr const char* kTested = "tested";
constexpr const char* kNotChecked = "not checked";

struct Loadability {
  std::vector<RuntimeSupport> runtimes;
  std::string warning;  // if vLLM does not simply load it
};

// Where a checkpoint with these layers loads. docs/runtimes.md has the rules' sources.
Loadability where_it_loads(const Format* format, const std::vector<const Layer*>& all_layers,
                           const Json& config, const Family& family);

}  // namespace bitpress
