#include "text/added_tokens.h"

#include <algorithm>
#include <utility>

#include "text/unicode.h"

namespace bitpress {
namespace {

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(last_character(before).point)) ||
         (!after.empty() && is_word_character(first_character(after).point));
}

}  // namespace

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
  std::sort(tokens_.begin(), tokens_.end(),
            [](const AddedToken& a, const AddedToken& b) { return a.content < b.content; });
  for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<uint8_t>(token.content[0]));
}

const AddedToken* AddedTokens::longest_at_start(std::string_view text) const {
  if (!first_bytes_[static_cast<uint8_t>(text[0])]) return nullptr;
  const AddedToken* longest = nullptr;
  auto candidate = tokens_.begin();
  for (size_t size = 1; size <= text.size(); ++size) {
    const std::string_view start = text.substr(0, size);
    candidate = std::partition_point(
        candidate, tokens_.end(), [&](const AddedToken& token) { return token.content < start; });
    if (candidate == tokens_.end() || !candidate->content.starts_with(start)) break;
    if (candidate->content.size() == size) longest = &*candidate;
  }
  return longest;
}

bool AddedTokens::split(Fragment fragment, const std::function<bool(int32_t)>& on_token,
                        const FragmentSink& on_text) const {
  const std::string_view text = fragment.text;
  size_t done = 0;
  for (size_t at = 0; at < text.size() && !tokens_.empty();) {
    const AddedToken* token = longest_at_start(text.substr(at));
    const std::string_view before = text.substr(0, at);
    at += token == nullptr ? 1 : token->content.size();
    const std::string_view after = text.substr(at);
    if (token == nullptr || (token->single_word && touches_word(before, after))) continue;

    const size_t begin = before.size() - (token->lstrip ? trailing_space(before) : 0);
    if (done < begin && !on_text(fragment.part(done, begin))) return false;
    if (!on_token(token->id)) return false;
    done = at + (token->rstrip ? leading_space(after) : 0);
  }
  return done == text.size() || on_text(fragment.part(done, text.size()));
}

}  // namespace bitpress
