#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/text_pattern.h"

namespace bitpress {

struct AddedToken {
  std::string content;
  int32_t id = 0;
  bool single_word = false;  // it does not match next to a word character
  bool lstrip = false;       // it takes the white space before it
  bool rstrip = false;       // and after it
  bool normalized = false;   // it is looked for after the normalizer has run
  bool special = false;
};

// Finds tokens that bypass the BPE model: the leftmost, and of those the longest.
class AddedTokens {
 public:
  explicit AddedTokens(std::vector<AddedToken> tokens);

  // Gives the tokens to `on_token`, and the text between them to `on_text`, in order.
  bool split(Fragment fragment, const std::function<bool(int32_t)>& on_token,
             const FragmentSink& on_text) const;

 private:
  const AddedToken* longest_at_start(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // sorted by content
  std::bitset<256> first_bytes_;
};

}  // namespace bitpress
