#pragma once

#include "methods/hessian.h"

namespace bitpress {

// Looks for a better fit to some rows than a sweep's, and takes it for each row where it finds one.
// The Hessian must be relaxed.
Fitted annealed(Device& device, const Job& job, const Tensor& wanted, const Tensor& pruned,
                const Hessian& hessian, Fitted swept);

}  // namespace bitpress
