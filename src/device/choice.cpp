// Which device a run gets.

#include <hwy/targets.h>

#include <charconv>
#include <optional>

#include "base/error.h"
#include "base/run.h"
#include "bitpress/devices.h"
#include "device/cpu/cpu_device.h"
#include "device/cuda/cuda.h"
#include "device/gpu/gpu_device.h"

namespace bitpress {
namespace {

// Nothing for the CPU. "auto" stays there, as the CUDA code has not yet been run on a GPU.
std::optional<size_t> gpu_named(std::string_view name) {
  if (name == "auto" || name == "cpu") return std::nullopt;
  size_t index = 0;
  if (name == "cuda") return index;
  if (name.starts_with("cuda:")) {
    const auto [end, error] = std::from_chars(name.data() + 5, name.data() + name.size(), index);
    if (error == std::errc() && end == name.data() + name.size()) return index;
  }
  fail_usage("there is no device \"{}\"; use auto, cpu, cuda or cuda:N", name);
}

}  // namespace

void check_device(const RunOptions& run) {
  const std::optional<size_t> index = gpu_named(run.device);
  if (!index) return;
  Devices found;
  cuda::find_gpus(found);
  const std::string problem = found.gpus.empty() ? found.problem
                              : *index < found.gpus.size()
                                  ? found.gpus[*index].problem
                                  : fmt::format("the last GPU is {}", found.gpus.back().device);
  if (!problem.empty()) fail("cannot use {}: {}; or use --device cpu", run.device, problem);
}

std::unique_ptr<Device> open_device(const RunOptions& run) {
  check_device(run);
  const std::optional<size_t> index = gpu_named(run.device);
  if (!index) return cpu::make_device(thread_count(run));
  const char* exact = std::getenv("BITPRESS_CUDA_F32");
  return gpu::make_device(
      cuda::open(static_cast<int>(*index)),
      {exact != nullptr && exact == std::string_view("1"), run.on_warning, thread_count(run)});
}

Devices devices(const RunOptions& options) {
  Devices found{thread_count(options), hwy::TargetName(hwy::SupportedAndGeneratedTargets()[0])};
  cuda::find_gpus(found);
  cuda::find_libraries(found);
  return found;
}

}  // namespace bitpress
