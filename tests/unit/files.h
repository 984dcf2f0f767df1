#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>

namespace bitpress {

namespace fs = std::filesystem;

// A folder that lasts as long as the object.
class Scratch {
 public:
  Scratch() { fs::create_directories(root_); }
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(root_, ignored);
  }
  fs::path operator/(const std::string& name) const { return root_ / name; }

 private:
  static inline int count_ = 0;
  fs::path root_ = fs::temp_directory_path() /
                   ("bitpress-" + std::to_string(getpid()) + "-" + std::to_string(count_++));
};

// For tests that need the peers' outputs, which lie beside the repository and are not part of it.
class GoldenTest : public testing::Test {
 protected:
  void SetUp() override {
    if (fs::exists(golden_)) return;
    ASSERT_EQ(std::getenv("CI"), nullptr) << golden_ << " is missing";
    GTEST_SKIP() << "needs the golden files in " << golden_;
  }

  const fs::path golden_ = fs::path(BITPRESS_SOURCE_DIR).parent_path() / "shared" / "golden";
  const Scratch scratch_;
};

}  // namespace bitpress
