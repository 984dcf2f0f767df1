#pragma once

#include <memory>

#include "base/thread_pool.h"
#include "device/device.h"
#include "device/kernel.h"

namespace bitpress::cpu {

std::unique_ptr<Device> make_device(size_t threads);

void attend(const Attention& attention, const Floats& out, ThreadPool& threads);
void attend_gradient(const Attention& attention, const Floats& dout, const AttentionGradients& d,
                     ThreadPool& threads);

// Without a pool, it runs on the caller's thread, which may be one of a pool's.
void multiply(const Product& product, ThreadPool* threads = nullptr);

// For Rough products, where the processor and the system offer it.
bool has_amx();
void multiply_on_amx(const Product& product, ThreadPool* threads);

template <class Task>
void share_out(ThreadPool* threads, size_t count, const Task& task) {
  if (threads != nullptr) return threads->run(count, [&](size_t i, size_t /*worker*/) { task(i); });
  for (size_t i = 0; i < count; ++i) task(i);
}

// Runs items `begin` to `end` of a kernel on this thread, with the best vectors that it has.
void launch(const kernels::Kernel& kernel, size_t begin, size_t end);

}  // namespace bitpress::cpu
