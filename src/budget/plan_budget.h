#pragma once

#include <functional>

#include "budget/losses.h"

namespace bitpress {

// The plan whose mix of schemes has the least predicted loss within the request's budget.
// `lay_out` tells what a plan's folder takes. `measure` may be empty, and is called only once the
// budget is known to be possible.
Plan plan_budget(const Source& source, const Request& request, const RunOptions& run,
                 const std::function<void(Plan&)>& lay_out,
                 const std::function<Influence()>& measure);

}  // namespace bitpress
