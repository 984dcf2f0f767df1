// Linked ahead of bitpress_cuda, these take its place. EMULATED_GPU_MEMORY sets the GPU's size.

#include <cstdlib>

#include "base/strings.h"
#include "device/cuda/cuda.h"
#include "emulator/emulator.h"

namespace bitpress::cuda {
namespace {

uint64_t emulated_memory() {
  const char* size = std::getenv("EMULATED_GPU_MEMORY");
  return parse_bytes(size != nullptr ? size : "1GiB");
}

}  // namespace

void find_gpus(Devices& devices) { devices.gpus = {{"cuda:0", "emulator", 90, emulated_memory()}}; }
void find_libraries(Devices& /*devices*/) {}
std::unique_ptr<gpu::Driver> open(int /*index*/) {
  return emulator::make_driver(emulated_memory());
}

}  // namespace bitpress::cuda
