#pragma once

#include <gtest/gtest.h>

#include "bitpress/devices.h"
#include "device/cpu/cpu_device.h"
#include "device/gpu/gpu_device.h"
#include "emulator/emulator.h"
#include "targets.h"
#include "tensors.h"

namespace bitpress {

// A suite that runs on each device, and skips CUDA where there is no GPU.
class OnEachDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cpu") {
      device = cpu::make_device(3);
    } else if (GetParam() == "emulated") {
      device = gpu::make_device(emulator::make_driver());
    } else {
      static const Devices found = devices();
      if (found.gpus.empty()) GTEST_SKIP() << found.problem;
      device = open_device({.device = "cuda"});
    }
  }

  // On the CPU, once for each instruction set.
  template <class Body>
  void in_every_way(const Body& body) {
    device->is_gpu() ? body() : on_every_target(body);
  }

  Tensor any(size_t rows, size_t cols) { return random_tensor(*device, rows, cols, random); }

  std::unique_ptr<Device> device;
  std::mt19937 random{1};
};

#define BITPRESS_ON_EACH_DEVICE(Suite)                                            \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cpu", "emulated", "cuda"), \
                           [](const auto& device) { return device.param; })

// A copy that the host may read.
struct OnHost : Floats {
  OnHost(Device& device, const Floats& from) : Floats(from), values(device.to_host(from)) {
    data = values.data();
    stride = cols;
  }
  OnHost(const OnHost&) = delete;

  std::vector<float> values;
};

}  // namespace bitpress
