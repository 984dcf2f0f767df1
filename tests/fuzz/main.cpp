// libFuzzer's way in. FUZZ_TARGET names the parser.

#include <cstdint>
#include <cstdlib>

#include "fuzz/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::string_view target = std::getenv("FUZZ_TARGET");
  bitpress::fuzz::parse(target, {reinterpret_cast<const char*>(data), size});
  return 0;
}
