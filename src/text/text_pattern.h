#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/regex.h"

namespace bitpress {

// A stretch of the text on its way to the BPE model. It is never empty.
struct Fragment {
  std::string_view text;
  bool first;  // it starts the whole text

  Fragment part(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), first && begin == 0};
  }
};

// Takes fragments in order, and returns false when it wants no more. A function that feeds one
// returns false if it was stopped.
using FragmentSink = std::function<bool(Fragment)>;

// What becomes of a match when a text is split at it.
enum class SplitBehavior : uint8_t {
  Removed,
  Isolated,
  MergedWithPrevious,
  MergedWithNext,
  Contiguous,
};

// The `pattern` of a tokenizer's component.
class TextPattern {
 public:
  static TextPattern literal(std::string text);
  static TextPattern regex(std::string_view oniguruma_pattern);

  std::string replace(std::string_view text, std::string_view content) const;
  // `invert` swaps the matches and the stretches between them.
  bool split(Fragment fragment, SplitBehavior behavior, bool invert,
             const FragmentSink& sink) const;

 private:
  std::optional<Regex::Match> find(std::string_view text, size_t from) const;
  template <class Visit>
  bool each_stretch(std::string_view text, Visit visit) const;

  std::string literal_;
  std::optional<Regex> regex_;
};

}  // namespace bitpress
