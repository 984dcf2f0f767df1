#pragma once

#include "source/source.h"

namespace bitpress {

// What follows a module's name. Inputs are divided by the first, and multiplied by the second.
constexpr std::string_view kInputScale = ".input_scale";
constexpr std::string_view kInputGlobalScale = ".input_global_scale";

// Of a module with static activations: the second kind if the codec has a global scale, whichever
// the checkpoint stores. One that is missing or not above zero is an Error.
float read_input_scale(const Source& source, const std::string& module, const Scheme& scheme);

}  // namespace bitpress
