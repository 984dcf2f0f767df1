#pragma once

#include "bitpress/devices.h"
#include "device/gpu/driver.h"

// All that the rest of bitpress sees of CUDA. A build without nvcc takes these from absent.cpp.
namespace bitpress::cuda {

// These fill in their fields, and do not fail.
void find_gpus(Devices& devices);
void find_libraries(Devices& devices);

// For a GPU that has no problem. The driver is for the calling thread.
std::unique_ptr<gpu::Driver> open(int index);

}  // namespace bitpress::cuda
