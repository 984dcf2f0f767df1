#include "text/bpe.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

#include "base/error.h"
#include "text/unicode.h"

namespace bitpress {
namespace {

constexpr size_t kSeamBits = 1 << 22;
constexpr int32_t kNoSymbol = -1;

size_t hash_pair(int32_t left, int32_t right) {
  const uint64_t pair = uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
  return (pair ^ pair >> 19) * 0x9E3779B97F4A7C15 >> 32;
}

}  // namespace

Bpe::Bpe(Vocabulary vocabulary, const StringList& merges, const BpeOptions& options)
    : vocabulary_(std::move(vocabulary)),
      merges_(std::bit_ceil(merges.size() + 1)),
      seams_(kSeamBits),
      fuse_unknown_(options.fuse_unknown),
      ignore_merges_(options.ignore_merges) {
  const auto id_of = [&](std::string_view token, std::string_view role) {
    const int32_t id = vocabulary_.find(token);
    if (id == kNoToken || token.empty()) fail("{} \"{}\" is not in the vocabulary", role, token);
    return id;
  };
  std::string joined;
  for (uint32_t rank = 0; rank < merges.size() / 2; ++rank) {
    const int32_t left = id_of(merges[2 * rank], "the merged token");
    const int32_t right = id_of(merges[2 * rank + 1], "the merged token");
    joined.assign(merges[2 * rank]).append(merges[2 * rank + 1]);
    merges_[slot_of(left, right)] = {left, right, rank, id_of(joined, "the merged token")};
    seams_[seam_of(left, right)] = true;
  }
  for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] =
        options.byte_fallback ? vocabulary_.find(fmt::format("<0x{:02X}>", byte)) : kNoToken;
  }
  if (options.unknown_token) unknown_ = id_of(*options.unknown_token, "the unk_token");
}

size_t Bpe::slot_of(int32_t left, int32_t right) const {
  for (size_t slot = hash_pair(left, right);; ++slot) {
    slot &= merges_.size() - 1;
    const Merge& merge = merges_[slot];
    if (merge.left == kNoToken || (merge.left == left && merge.right == right)) return slot;
  }
}

size_t Bpe::seam_of(int32_t left, int32_t right) const {
  const std::string_view before = vocabulary_.token(left);
  const std::string_view after = vocabulary_.token(right);
  if (before.empty() || after.empty()) return 0;
  return hash_pair(last_character(before).point, first_character(after).point) % kSeamBits;
}

bool Bpe::has_bytes(std::string_view character) const {
  return std::ranges::all_of(character,
                             [&](uint8_t byte) { return byte_tokens_[byte] != kNoToken; });
}

void Bpe::encode(std::string_view word, size_t most, Scratch& scratch,
                 std::vector<int32_t>& ids) const {
  if (const int32_t whole = ignore_merges_ ? vocabulary_.find(word) : kNoToken; whole != kNoToken) {
    ids.push_back(whole);
    return;
  }
  bool unknown_pending = false;
  while (!word.empty() && ids.size() < most) {
    const std::string_view character = word.substr(0, first_character(word).size);
    word.remove_prefix(character.size());
    if (const int32_t id = vocabulary_.find(character); id != kNoToken) {
      if (std::exchange(unknown_pending, false)) add_symbol(unknown_, scratch, ids);
      add_symbol(id, scratch, ids);
    } else if (has_bytes(character)) {
      // As in `tokenizers`, these overtake a pending unknown token.
      for (const uint8_t byte : character) add_symbol(byte_tokens_[byte], scratch, ids);
    } else if (unknown_ != kNoToken) {
      if (unknown_pending && !fuse_unknown_) add_symbol(unknown_, scratch, ids);
      unknown_pending = true;
    }
  }
  if (unknown_pending) add_symbol(unknown_, scratch, ids);
  merge_symbols(scratch, ids);
}

void Bpe::add_symbol(int32_t id, Scratch& scratch, std::vector<int32_t>& ids) const {
  auto& symbols = scratch.symbols_;
  if (!symbols.empty() && !seams_[seam_of(symbols.back().id, id)]) merge_symbols(scratch, ids);
  const auto at = static_cast<int32_t>(symbols.size());
  if (at > 0) symbols.back().next = at;
  symbols.push_back({id, at > 0 ? at - 1 : kNoSymbol, kNoSymbol});
}

// Applies the merge of the lowest rank, leftmost first, until none is left.
void Bpe::merge_symbols(Scratch& scratch, std::vector<int32_t>& ids) const {
  auto& symbols = scratch.symbols_;
  auto& queue = scratch.queue_;
  const auto merge_at = [&](int32_t at) -> const Merge* {
    if (at == kNoSymbol || symbols[at].id == kNoToken || symbols[at].next == kNoSymbol) {
      return nullptr;
    }
    const Merge& merge = merges_[slot_of(symbols[at].id, symbols[symbols[at].next].id)];
    return merge.left == kNoToken ? nullptr : &merge;
  };
  const auto offer = [&](int32_t at) {
    if (const Merge* merge = merge_at(at)) {
      queue.push_back(uint64_t{merge->rank} << 32 | at);
      std::ranges::push_heap(queue, std::greater());
    }
  };

  for (int32_t at = 0; at < std::ssize(symbols); ++at) offer(at);
  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater());
    const uint64_t rank = queue.back() >> 32;
    const auto at = static_cast<int32_t>(queue.back());
    queue.pop_back();
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->rank != rank) continue;  // a neighbour was merged meanwhile

    Scratch::Symbol& left = symbols[at];
    Scratch::Symbol& right = symbols[left.next];
    left.id = merge->result;
    left.next = right.next;
    right.id = kNoToken;
    if (left.next != kNoSymbol) symbols[left.next].previous = at;
    offer(left.previous);
    offer(at);
  }
  for (const Scratch::Symbol& symbol : symbols) {
    if (symbol.id != kNoToken) ids.push_back(symbol.id);
  }
  symbols.clear();
}

}  // namespace bitpress
