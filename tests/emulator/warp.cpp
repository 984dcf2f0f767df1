#include <ucontext.h>

#include <array>
#include <functional>
#include <stdexcept>
#include <vector>

#include "device/gpu/lane_team.h"
#include "emulator/emulator.h"

namespace bitpress::emulator {
namespace {

constexpr int kLaneCount = 4;

// The lanes as coroutines. They run in rising order for one launch and falling for the next, so
// that a kernel that relies on either order fails.
class Lanes {
 public:
  void run(const std::function<void(int)>& body) {
    body_ = &body;
    step_ = kLaneCount - step_;
    meetings_ = {};
    for (int lane = 0; lane < kLaneCount; ++lane) {
      ucontext_t& context = contexts_[lane];
      getcontext(&context);
      context.uc_stack = {&stacks_[lane * kStackBytes], 0, kStackBytes};
      context.uc_link = next(lane) == 0 ? &caller_ : &contexts_[next(lane)];
      makecontext(&context, reinterpret_cast<void (*)()>(start), 1, lane);
    }
    swapcontext(&caller_, contexts_.data());
    for (const size_t count : meetings_) {
      if (count != meetings_[0]) throw std::logic_error("the lanes of a warp went different ways");
    }
  }

  void meet(int lane) {
    ++meetings_[lane];
    swapcontext(&contexts_[lane], &contexts_[next(lane)]);
  }

  float exchange(int lane, float value, int mask) {
    auto& offers = offers_[meetings_[lane] % 2];
    offers[lane] = value;
    meet(lane);
    return offers[lane ^ mask];
  }

  static Lanes& instance() {
    static Lanes lanes;
    return lanes;
  }

 private:
  static constexpr size_t kStackBytes = 256 << 10;

  static void start(int lane) { (*instance().body_)(lane); }
  int next(int lane) const { return (lane + step_) % kLaneCount; }

  const std::function<void(int)>* body_ = nullptr;
  int step_ = 1;
  std::vector<char> stacks_ = std::vector<char>(kLaneCount * kStackBytes);
  ucontext_t caller_{};
  std::array<ucontext_t, kLaneCount> contexts_{};
  std::array<size_t, kLaneCount> meetings_{};
  std::array<std::array<float, kLaneCount>, 2> offers_{};
};

struct Warp {
  static constexpr int kLanes = kLaneCount;
  int index;

  size_t lane() const { return index; }
  void sync() const { Lanes::instance().meet(index); }
  float exchange(float value, int mask) const {
    return Lanes::instance().exchange(index, value, mask);
  }
};

}  // namespace

void launch(size_t items, const kernels::Kernel& kernel) {
  Lanes::instance().run([&](int lane) {
    std::visit(
        [&](const auto& body) {
          for (size_t item = items; item-- > 0;) body(gpu::LaneTeam<Warp>{{lane}}, item);
        },
        kernel);
  });
}

}  // namespace bitpress::emulator
