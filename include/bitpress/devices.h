#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bitpress/run.h"

namespace bitpress {

// What this machine offers. Each `problem` is empty, or says what is missing and the way out.
struct Devices {
  struct Gpu {
    std::string device;  // "cuda:0"
    std::string name;
    int capability = 0;  // 90 for sm_90
    uint64_t memory = 0;
    std::string problem;
  };
  struct Library {
    std::string name;
    std::string use;
    std::string problem;
  };

  uint64_t threads = 0;
  std::string instructions;  // the vectors that the CPU's kernels use
  bool built_with_cuda = false;
  std::string problem;  // why there is no GPU
  std::vector<Gpu> gpus;
  std::vector<Library> libraries;  // NVIDIA's, which load on demand
};

Devices devices(const RunOptions& options = {});

}  // namespace bitpress
