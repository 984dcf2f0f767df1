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

// The same for a GGUF file whose architecture is one that bitpress writes.
std::vector<RuntimeSupport> where_gguf_loads(const Json& metadata, size_t files);

}  // namespace bitpress
