#pragma once

#include "device/kernel.h"

namespace bitpress::cpu {

// Runs items `begin` to `end` of a kernel on this thread, with the best vectors that it has.
void launch(const kernels::Kernel& kernel, size_t begin, size_t end);

}  // namespace bitpress::cpu
