#pragma once

#include <optional>

#include "plan/plan.h"
#include "plan/request.h"

namespace bitpress {

// One for each command that writes. The plans still have to be laid out.
Plan plan_quantize(const Source& source, const Request& request);
Plan plan_dequantize(const Source& source, std::optional<DType> dtype);
Plan plan_convert(const Source& source, const Format& format);

}  // namespace bitpress
