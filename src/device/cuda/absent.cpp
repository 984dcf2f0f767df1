#include "base/error.h"
#include "device/cuda/cuda.h"

namespace bitpress::cuda {

constexpr const char* kAbsent = "this build has no CUDA code; build it where nvcc is on the PATH";

void find_gpus(Devices& devices) { devices.problem = kAbsent; }
void find_libraries(Devices& /*devices*/) {}
std::unique_ptr<gpu::Driver> open(int /*index*/) { fail("{}", kAbsent); }

}  // namespace bitpress::cuda
