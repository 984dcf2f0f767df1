#include "source/input_scale.h"

#include <cmath>

#include "base/error.h"
#include "codecs/codec.h"
#include "source/reader.h"

namespace bitpress {

float read_input_scale(const Source& source, const std::string& module, const Scheme& scheme) {
  const bool wants_global = scheme.codec->has_global_scale;
  const std::string usual = module + std::string(wants_global ? kInputGlobalScale : kInputScale);
  const Weight* stored = source.find(usual);
  if (stored == nullptr) stored = source.find(module + std::string(kInputScale));  // ModelOpt's
  if (stored == nullptr || !is_float(stored->dtype) || element_count(stored->shape) != 1) {
    fail_tensor(source.checkpoint().location().folder(), usual,
                "is missing or not one float, though {} needs it; make the checkpoint again from "
                "its source",
                scheme_name(scheme));
  }
  const float value = read_floats(as_tensor(*stored))[0];
  if (!std::isnormal(value) || value < 0) {
    fail_tensor(stored->path(), stored->name,
                "is {}, but a scale must be above zero; make the checkpoint again from its source",
                value);
  }
  return stored->name == usual ? value : 1 / value;
}

}  // namespace bitpress
