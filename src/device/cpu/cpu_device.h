#pragma once

#include <memory>

#include "device/device.h"

namespace bitpress::cpu {

std::unique_ptr<Device> make_device(size_t threads);

}  // namespace bitpress::cpu
