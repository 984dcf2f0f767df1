#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <latch>
#include <stdexcept>
#include <vector>

namespace bitpress {
namespace {

TEST(ThreadPool, RunsEachTaskOnceWithMoreThreadsThanTasks) {
  ThreadPool pool(8);
  for (size_t round = 0; round < 20000; ++round) {
    std::vector<int> calls(round % 7);
    pool.run(calls.size(), [&](size_t index, size_t) { ++calls[index]; });
    ASSERT_EQ(std::ranges::count(calls, 1), std::ssize(calls));
  }
}

TEST(ThreadPool, UsesEveryThreadAlsoAfterAnException) {
  ThreadPool pool(4);
  EXPECT_THROW(pool.run(9, [](size_t, size_t) { throw std::range_error("task"); }),
               std::range_error);
  std::latch together(4);
  std::vector<int> calls(4);
  pool.run(4, [&](size_t, size_t worker) {
    together.arrive_and_wait();
    ++calls[worker];
  });
  EXPECT_EQ(calls, std::vector<int>(4, 1));
}

}  // namespace
}  // namespace bitpress
