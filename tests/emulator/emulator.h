#pragma once

#include "device/gpu/driver.h"

// A GPU on the host, as strict as the libraries' documentation. With it, everything but the thin
// calls of src/device/cuda runs without a GPU.
namespace bitpress::emulator {

// The host faults if it touches this driver's memory, which starts as NaNs. A call that the real
// libraries would refuse throws.
std::unique_ptr<gpu::Driver> make_driver(uint64_t memory = 1 << 30);

// Runs each item on a warp whose lanes take turns, each going on alone until they must meet.
void launch(size_t items, const kernels::Kernel& kernel);

}  // namespace bitpress::emulator
