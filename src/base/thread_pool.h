#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace bitpress {

class ThreadPool {
 public:
  using Task = std::function<void(size_t index, size_t worker)>;

  // The caller counts as one. If the system will not start that many, the pool has fewer.
  explicit ThreadPool(size_t threads);
  ~ThreadPool();

  size_t size() const { return threads_.size() + 1; }

  // Calls task(i, worker) for each i below `count`, handed out in order, and waits for them.
  // After an exception no new task starts, and the first one is rethrown. Not re-entrant.
  void run(size_t count, const Task& task);

 private:
  void stop();
  void serve(size_t worker);
  void drain(size_t worker);

  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  const Task* task_ = nullptr;
  size_t count_ = 0;
  std::atomic<size_t> next_ = 0;
  std::atomic<size_t> round_ = 0;
  std::atomic<size_t> busy_ = 0;
  std::exception_ptr error_;
  bool open_ = false;  // workers may still join the round
  bool stopping_ = false;
};

}  // namespace bitpress
