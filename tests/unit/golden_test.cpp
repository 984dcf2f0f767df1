#include <fmt/format.h>

#include <map>

#include "bitpress/compress.h"
#include "containers/container.h"
#include "files.h"
#include "targets.h"

namespace bitpress {
namespace {

std::map<std::string, std::string> tensors_in(const fs::path& folder, bool only_packed) {
  const File file(folder / "model.safetensors", File::Mode::Read);
  std::map<std::string, std::string> tensors;
  for (const StoredTensor& tensor : read_safetensors(file)) {
    if (only_packed && tensor.name.ends_with(".weight")) continue;
    std::string& bytes =
        tensors[tensor.name + std::string(dtype_name(tensor.dtype)) + format_shape(tensor.shape)];
    bytes.resize(tensor.bytes());
    file.read(tensor.offset, bytes.data(), bytes.size());
  }
  return tensors;
}

TEST_F(GoldenTest, RtnGivesAutoRoundsBytesOnEveryTargetAndThreadCount) {
  on_every_target([&] {
    for (const auto& [bits, group_size] :
         {std::pair{2, 64}, {3, 128}, {4, 32}, {4, 64}, {4, 128}, {8, 128}}) {
      const std::string name = fmt::format("autoround-w{}-g{}-sym", bits, group_size);
      for (const int threads : {1, 4}) {
        QuantizeOptions options{.method = "rtn", .bits = bits, .group_size = group_size};
        options.threads = threads;
        options.overwrite = true;
        quantize(golden_ / "llama-bf16", scratch_ / "out", options);
        // AutoRound's 3-bit path widened the other tensors.
        EXPECT_TRUE(tensors_in(scratch_ / "out", bits == 3) ==
                    tensors_in(golden_ / name, bits == 3))
            << name << " on " << threads << " threads";
      }
    }
  });
}

}  // namespace
}  // namespace bitpress
