#pragma once

#include <functional>

#include "base/forecast.h"
#include "bitpress/compress.h"
#include "plan/plan.h"
#include "plan/request.h"

namespace bitpress {

// All the stages of a request that uses data, from a plan of its layers that has been laid out.
Forecast forecast_of(const Request& request, const Plan& plan, const RunOptions& run);

// Gives the request the method and the tokens that lose least in `seconds`, and names them as
// flags. What `options` sets itself stays. A run that was interrupted in `scratch` keeps its own
// choice.
std::string fit_into_time(double seconds, const QuantizeOptions& options,
                          const std::filesystem::path& scratch,
                          const std::function<Plan(const Request&)>& plan_of, Request& request);

}  // namespace bitpress
