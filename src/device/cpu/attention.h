#pragma once

#include "base/thread_pool.h"
#include "device/device.h"

namespace bitpress::cpu {

void attend(const Attention& attention, const Floats& out, ThreadPool& threads);
void attend_gradient(const Attention& attention, const Floats& dout, const AttentionGradients& d,
                     ThreadPool& threads);

}  // namespace bitpress::cpu
