#pragma once

#include "device/device.h"
#include "device/gpu/driver.h"

namespace bitpress::gpu {

struct Settings {
  bool exact = false;  // every product in F32, for parity with the CPU
  std::function<void(const std::string&)> on_warning;
  size_t threads = 1;  // of the host
};

std::unique_ptr<Device> make_device(std::unique_ptr<Driver> driver, Settings settings = {});

}  // namespace bitpress::gpu
