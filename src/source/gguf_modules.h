#pragma once

#include <vector>

#include "formats/gguf_names.h"
#include "source/tensor_view.h"

namespace bitpress {

// Any source's weights, as modules under the names of a GGUF architecture.
struct GgufModules {
  struct Module {
    Matrix matrix;  // with its name's order and change
    const GgufName* name;
    size_t expert;
    Role role;
  };
  struct LeftOut {
    const Weight* weight;
    std::string reason;
    bool is_spare = false;  // the model does not use it either
  };

  // An Error if the source lacks a weight that llama.cpp needs, or its decoder has one too many.
  GgufModules(const Source& source, const GgufArchitecture& architecture, const GgufModel& model,
              const DecoderOptions& decoder);
  GgufModules(const GgufModules&) = delete;

  std::vector<GgufName> names;
  std::vector<Module> placed;  // in the order of `names`
  std::vector<LeftOut> left_out;
};

// Each module of a GGUF file, with the source's numbers for it. They are paired by the file's
// names, as the source may have a tower, another prefix or other names for its experts. An Error
// unless the two have the same modules.
std::vector<std::pair<Matrix, TensorView>> pair_with_gguf(const Source& model,
                                                          const Source& source);

}  // namespace bitpress
