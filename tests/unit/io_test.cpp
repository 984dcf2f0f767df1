#include <gmock/gmock.h>

#include <random>

#include "base/text_file.h"
#include "bitpress/error.h"
#include "containers/container.h"
#include "containers/journal.h"
#include "files.h"

namespace bitpress {
namespace {

using namespace std::string_literals;

TEST(Safetensors, ADamagedHeaderIsAnErrorOrStillCoversTheFile) {
  const Scratch scratch;
  const TensorSpec a{"a", DType::F32, {3, 4}};
  const TensorSpec b{"b", DType::BF16, {5}};
  ShardOffset position{};
  std::array<OutputTensor, 2> tensors{{{&a, &position, true}, {&b, &position, true}}};
  const std::string header = lay_out_safetensors(tensors, "model", 1000)[0].head;
  const std::string whole = header + std::string(58, 'x');
  const File file(scratch / "f", File::Mode::Write);
  std::mt19937 random(5);
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string bytes = whole;
    bytes[random() % header.size()] = "0123456789[]{},:\"-e\xff"[random() % 20];
    file.write(0, bytes.data(), bytes.size());
    try {
      uint64_t covered = 0;
      for (const StoredTensor& tensor : read_safetensors(file)) {
        ASSERT_LE(tensor.offset + tensor.bytes(), bytes.size());
        covered += tensor.bytes();
      }
      ASSERT_EQ(covered, 58);
    } catch (const Error& error) {
      ASSERT_EQ(error.file(), file.path());
      ++refused;
    }
  }
  EXPECT_GT(refused, 2000);
}

TEST(Journal, AfterARestartOnlySyncedPiecesCount) {
  const Scratch scratch;
  Journal journal(scratch / "journal", "job", {});
  journal.add(7);
  journal.sync([&] { journal.add(8); });  // written while the sync ran, so not covered by it
  EXPECT_EQ(Journal::read(scratch / "journal", "job"), (Journal::Items{7, 8}));
  EXPECT_TRUE(Journal::read(scratch / "journal", "another job").empty());

  const std::string text = read_file(scratch / "journal");
  write_file(scratch / "journal", "bitpress job earlier-boot" + text.substr(text.find('\n')));
  EXPECT_EQ(Journal::read(scratch / "journal", "job"), (Journal::Items{7}));
}

TEST(TextFile, EveryUsualEncodingReadsTheSame) {
  const Scratch scratch;
  for (const std::string& bytes :
       {"a\xC3\xA9\n\xF0\x9F\x99\x82"s, "\xEF\xBB\xBF\x61\xC3\xA9\r\n\xF0\x9F\x99\x82"s,
        "a\xC3\xA9\r\xF0\x9F\x99\x82"s, "\xFF\xFE\x61\0\xE9\0\n\0\x3D\xD8\x42\xDE"s,
        "\xFE\xFF\0\x61\0\xE9\0\n\xD8\x3D\xDE\x42"s, "a\0\xE9\0\n\0\x3D\xD8\x42\xDE"s}) {
    write_file(scratch / "text", bytes);
    EXPECT_EQ(read_text_file(scratch / "text"), "a\xC3\xA9\n\xF0\x9F\x99\x82");
  }
  write_file(scratch / "text", "fine\ncaf\xE9\n");
  EXPECT_THAT([&] { read_text_file(scratch / "text"); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("line 2")));
}

}  // namespace
}  // namespace bitpress
