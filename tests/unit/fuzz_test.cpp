// A quick, seeded run of the fuzzers' targets. `make fuzz` is the thorough one.

#include <gtest/gtest.h>

#include <random>

#include "base/error.h"
#include "base/file.h"
#include "fuzz/targets.h"

namespace bitpress {
namespace {

std::string mutated(std::string bytes, std::mt19937& random) {
  constexpr std::string_view kValues[] = {"null", "-1", "0",    "1e99", "4294967296",
                                          "[]",   "{}", "\"\"", "true", "[[1]]"};
  for (size_t changes = 1 + random() % 2; changes > 0 && !bytes.empty(); --changes) {
    const size_t at = random() % bytes.size();
    const size_t colon = bytes.find(':', at);
    switch (random() % 4) {
      case 0:
        bytes[at] = static_cast<char>(random());
        break;
      case 1:
        bytes.erase(at, random() % 20);
        break;
      case 2:
        bytes.insert(at, bytes.substr(random() % bytes.size(), random() % 20));
        break;
      default:  // another value, which mostly leaves valid JSON
        if (colon == std::string::npos) break;
        bytes.replace(colon + 1, bytes.find_first_of(",}", colon) - colon - 1,
                      kValues[random() % std::size(kValues)]);
    }
  }
  return bytes;
}

TEST(Fuzz, ParsersTakeOrRefuseAnything) {
  for (const std::string_view target : fuzz::kTargets) {
    for (const auto& entry :
         fs::directory_iterator(fs::path(BITPRESS_SOURCE_DIR "/tests/fuzz/seeds") / target)) {
      const std::string seed = read_file(entry.path());
      ASSERT_TRUE(fuzz::parse(target, seed)) << entry.path();
      std::mt19937 random(1);
      for (int trial = 0; trial < 1500; ++trial) {
        const std::string input = mutated(seed, random);
        ASSERT_NO_THROW(fuzz::parse(target, input)) << target << ": " << input;
      }
    }
  }
}

}  // namespace
}  // namespace bitpress
