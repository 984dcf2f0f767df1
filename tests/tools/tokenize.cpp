// Opens the text layer to tests/e2e/test_tokenizer.py. Texts travel as lines of hex digits, so that
// any bytes fit, and ids as lines of numbers.

#include <fmt/ranges.h>

#include <cstdint>
#include <iostream>
#include <iterator>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

#include "base/error.h"
#include "text/corpus.h"
#include "text/tokenizer.h"

namespace bitpress {
namespace {

constexpr std::string_view kUsage = R"(usage:
  tokenize encode|encode-special TOKENIZER            texts in, ids out
  tokenize decode|decode-whole|decode-valid TOKENIZER ids in, texts out
  tokenize corpus TOKENIZER FILE [VOCABULARY [MOST]]  ids out)";

std::string from_hex(const std::string& digits) {
  std::string bytes;
  for (size_t at = 0; at < digits.size(); at += 2) {
    bytes += static_cast<char>(std::stoi(digits.substr(at, 2), nullptr, 16));
  }
  return bytes;
}

void print_hex(std::string_view bytes) {
  std::string digits;
  for (const uint8_t byte : bytes) fmt::format_to(std::back_inserter(digits), "{:02x}", byte);
  fmt::print("{}\n", digits);
}

void print_ids(const std::vector<int32_t>& ids) { fmt::print("{}\n", fmt::join(ids, " ")); }

void answer(const Tokenizer& tokenizer, std::string_view command, const std::string& line) {
  if (command.starts_with("encode")) {
    print_ids(tokenizer.encode(from_hex(line), command == "encode-special"));
    return;
  }
  std::istringstream numbers(line);
  std::string bytes = tokenizer.decode(std::vector(std::istream_iterator<int32_t>(numbers), {}));
  if (command == "decode-whole") bytes.resize(whole_characters(bytes));
  print_hex(command == "decode-valid" ? valid_utf8(bytes) : bytes);
}

void run(const std::vector<std::string>& words) {
  if (words.size() >= 3 && words[0] == "corpus") {
    const auto limit = [&](size_t at) {
      return at < words.size() ? std::stoul(words[at]) : std::numeric_limits<size_t>::max();
    };
    print_ids(read_corpus(words[2], words[1], limit(3), limit(4)));
    return;
  }
  if (words.size() != 2 || !(words[0].starts_with("encode") || words[0].starts_with("decode"))) {
    fail_usage("{}", kUsage);
  }
  const Tokenizer tokenizer(words[1]);
  for (std::string line; std::getline(std::cin, line);) answer(tokenizer, words[0], line);
}

}  // namespace
}  // namespace bitpress

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  try {
    bitpress::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "tokenize: " << error.what() << '\n';
    return 1;
  }
}
