#pragma once

#include "device/kernel.h"

namespace bitpress::cuda {

// Queues a kernel on the default stream, with a warp for each item. cudaGetLastError() tells
// whether that worked.
void launch(size_t items, const kernels::Kernel& kernel);

}  // namespace bitpress::cuda
