#include "text/vocabulary.h"

#include <bit>
#include <utility>

namespace bitpress {

void StringList::push_back(std::string_view text) {
  bytes_ += text;
  starts_.push_back(bytes_.size());
}

Vocabulary::Vocabulary(StringList tokens, std::vector<int32_t> ids)
    : tokens_(std::move(tokens)),
      ids_(std::move(ids)),
      by_token_(std::bit_ceil(2 * ids_.size() + 1), kNoToken) {
  for (int32_t i = 0; i < std::ssize(ids_); ++i) {
    if (ids_[i] >= std::ssize(by_id_)) by_id_.resize(ids_[i] + 1, kNoToken);
    by_id_[ids_[i]] = i;
    by_token_[slot_of(tokens_[i])] = i;
  }
}

size_t Vocabulary::slot_of(std::string_view token) const {
  for (size_t slot = std::hash<std::string_view>()(token);; ++slot) {
    slot &= by_token_.size() - 1;
    if (by_token_[slot] == kNoToken || tokens_[by_token_[slot]] == token) return slot;
  }
}

int32_t Vocabulary::find(std::string_view token) const {
  const int32_t index = by_token_[slot_of(token)];
  return index == kNoToken ? kNoToken : ids_[index];
}

std::string_view Vocabulary::token(int32_t id) const {
  if (id < 0 || id >= std::ssize(by_id_) || by_id_[id] == kNoToken) return {};
  return tokens_[by_id_[id]];
}

}  // namespace bitpress
