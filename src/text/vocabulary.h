#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace bitpress {

constexpr int32_t kNoToken = -1;

// Many short strings in one allocation.
class StringList {
 public:
  void push_back(std::string_view text);
  size_t size() const { return starts_.size() - 1; }
  std::string_view operator[](size_t i) const {
    return {bytes_.data() + starts_[i], starts_[i + 1] - starts_[i]};
  }

 private:
  std::string bytes_;
  std::vector<size_t> starts_ = {0};
};

// Tokens and their ids, looked up both ways.
class Vocabulary {
 public:
  static constexpr int32_t kIdLimit = 1 << 24;

  // tokens[i] has the id ids[i], which is below kIdLimit.
  Vocabulary(StringList tokens, std::vector<int32_t> ids);

  size_t size() const { return ids_.size(); }
  int32_t find(std::string_view token) const;  // or kNoToken
  std::string_view token(int32_t id) const;    // or ""

 private:
  size_t slot_of(std::string_view token) const;

  StringList tokens_;
  std::vector<int32_t> ids_;
  // Both hold indexes of tokens_, or kNoToken. The second is a hash table with linear probing.
  std::vector<int32_t> by_id_;
  std::vector<int32_t> by_token_;
};

}  // namespace bitpress
