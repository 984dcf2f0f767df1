#pragma once

#include "base/thread_pool.h"
#include "device/device.h"

namespace bitpress::cpu {

// Without a pool, it runs on the caller's thread, which may be one of a pool's.
void multiply(const Product& product, ThreadPool* threads = nullptr);

}  // namespace bitpress::cpu
