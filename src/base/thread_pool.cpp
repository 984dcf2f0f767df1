#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace bitpress {
namespace {

// Rounds often follow each other faster than a sleeping thread wakes, so poll briefly first.
template <class Ready>
void wait_until(std::mutex& mutex, std::condition_variable& changed, const Ready& ready) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (!ready()) {
    if (std::chrono::steady_clock::now() > deadline) {
      std::unique_lock lock(mutex);
      changed.wait(lock, ready);
    }
  }
}

}  // namespace

ThreadPool::ThreadPool(size_t threads) {
  while (size() < threads) {
    try {
      threads_.emplace_back([this, worker = size()] { serve(worker); });
    } catch (const std::exception&) {
      // The stacks may have used up the address space, so give back enough for the work itself.
      threads = std::min<size_t>(size() / 2, std::thread::hardware_concurrency());
      stop();
    }
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    ++round_;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
  stopping_ = false;
}

void ThreadPool::run(size_t count, const Task& task) {
  if (count <= 1 || threads_.empty()) {
    for (size_t i = 0; i < count; ++i) task(i, 0);
    return;
  }
  {
    const std::lock_guard lock(mutex_);
    task_ = &task;
    count_ = count;
    next_ = 0;
    open_ = true;
    ++round_;
  }
  changed_.notify_all();
  drain(0);
  {  // On a busy machine a worker may be slow to get a core. The round does not wait for it.
    const std::lock_guard lock(mutex_);
    open_ = false;
  }
  wait_until(mutex_, changed_, [this] { return busy_ == 0; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::serve(size_t worker) {
  for (size_t seen = 0;;) {
    wait_until(mutex_, changed_, [&] { return round_ != seen; });
    std::unique_lock lock(mutex_);
    if (stopping_) return;
    seen = round_;
    if (!open_) continue;
    ++busy_;
    lock.unlock();
    drain(worker);
    lock.lock();
    if (--busy_ == 0) changed_.notify_all();
  }
}

void ThreadPool::drain(size_t worker) {
  for (size_t i = next_++; i < count_; i = next_++) {
    try {
      (*task_)(i, worker);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (!error_) error_ = std::current_exception();
      next_ = count_;
    }
  }
}

}  // namespace bitpress
