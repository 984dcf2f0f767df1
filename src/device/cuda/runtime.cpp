#include "device/cuda/runtime.h"

#include <cstring>

#include "base/error.h"

namespace bitpress::cuda {
namespace {

std::shared_ptr<CUevent_st> make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return {event, cudaEventDestroy};
}

}  // namespace

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  if (status == cudaErrorMemoryAllocation)
    fail("the GPU ran out of memory; lower --memory, --batch or --context, or use --device cpu");
  fail("CUDA failed: {}; --device cpu does without it", cudaGetErrorString(status));
}

std::shared_ptr<void> allocate(size_t bytes) {
  void* memory = nullptr;
  if (bytes == 0) return nullptr;
  check(cudaMallocAsync(&memory, bytes, nullptr));
  return {memory, [](void* done) { cudaFreeAsync(done, nullptr); }};
}

Uploader::Uploader() {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, kSlots * kSlotBytes));
  pinned_ = {memory, cudaFreeHost};
  check(cudaMalloc(&memory, kSlots * kSlotBytes));
  staged_ = {memory, cudaFree};
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  stream_ = {stream, cudaStreamDestroy};
  for (Slot& slot : slots_) slot = {make_event(), make_event()};
}

void Uploader::upload(const void* from, void* to, size_t bytes) {
  for (size_t done = 0; done < bytes; done += kSlotBytes, next_ = (next_ + 1) % kSlots) {
    const size_t count = std::min(kSlotBytes, bytes - done);
    const Slot& slot = slots_[next_];
    char* const pinned = static_cast<char*>(pinned_.get()) + next_ * kSlotBytes;
    char* const staged = static_cast<char*>(staged_.get()) + next_ * kSlotBytes;
    check(cudaEventSynchronize(slot.emptied.get()));  // at once if it was never used
    std::memcpy(pinned, static_cast<const char*>(from) + done, count);
    check(cudaMemcpyAsync(staged, pinned, count, cudaMemcpyHostToDevice, stream_.get()));
    check(cudaEventRecord(slot.arrived.get(), stream_.get()));
    check(cudaStreamWaitEvent(nullptr, slot.arrived.get()));
    check(cudaMemcpyAsync(static_cast<char*>(to) + done, staged, count, cudaMemcpyDeviceToDevice));
    check(cudaEventRecord(slot.emptied.get()));
  }
}

}  // namespace bitpress::cuda
