#pragma once

#include <string_view>

namespace bitpress {

// What tests/families found for a model type.
struct Checked {
  enum class Result { Unknown, Loads, Fails };

  // Of a tiny model in transformers. Unknown if a rule declined it, too.
  Result auto_round = Result::Unknown;
  Result compressed_tensors = Result::Unknown;
  Result plain = Result::Unknown;
  bool in_vllm = false;  // its registry has the type, in a model that takes quantized layers
};

Checked checked_of(std::string_view model_type);

}  // namespace bitpress
