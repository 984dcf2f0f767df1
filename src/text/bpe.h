#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/vocabulary.h"

namespace bitpress {

struct BpeOptions {
  std::optional<std::string> unknown_token;  // without one, unknown characters are dropped
  bool fuse_unknown = false;
  bool byte_fallback = false;
  bool ignore_merges = false;  // a word that is a token is not merged
};

// Byte-pair encoding, in O(n log n) for a word of n characters.
class Bpe {
 public:
  // One thread's working memory.
  class Scratch {
    friend Bpe;
    struct Symbol {
      int32_t id;  // kNoToken once merged into the one before
      int32_t previous;
      int32_t next;
    };
    std::vector<Symbol> symbols_;
    std::vector<uint64_t> queue_;  // a heap of rank << 32 | left symbol
  };

  // `merges` holds a left and a right token for each rank.
  Bpe(Vocabulary vocabulary, const StringList& merges, const BpeOptions& options);

  const Vocabulary& vocabulary() const { return vocabulary_; }

  // Appends the ids of a word. It may stop once `ids` holds `most`.
  void encode(std::string_view word, size_t most, Scratch& scratch,
              std::vector<int32_t>& ids) const;

 private:
  struct Merge {
    int32_t left = kNoToken;
    int32_t right = kNoToken;
    uint32_t rank = 0;
    int32_t result = kNoToken;
  };

  size_t slot_of(int32_t left, int32_t right) const;
  size_t seam_of(int32_t left, int32_t right) const;
  bool has_bytes(std::string_view character) const;
  void add_symbol(int32_t id, Scratch& scratch, std::vector<int32_t>& ids) const;
  void merge_symbols(Scratch& scratch, std::vector<int32_t>& ids) const;

  Vocabulary vocabulary_;
  std::vector<Merge> merges_;  // a hash table with linear probing
  // Marks each pair of characters, hashed, that some merge puts side by side. A word can be cut at
  // any other pair, which keeps the heap small when a whole text is one word.
  std::vector<bool> seams_;
  std::array<int32_t, 256> byte_tokens_{};
  int32_t unknown_ = kNoToken;
  bool fuse_unknown_;
  bool ignore_merges_;
};

}  // namespace bitpress
