#include "text/text_pattern.h"

#include <utility>

#include "base/error.h"
#include "text/unicode.h"

namespace bitpress {
namespace {

// Since version 10.40, PCRE2's \p{Han} takes in the punctuation that is used with that script.
std::string_view han_script() {
  try {
    const Regex known(R"(\p{sc:Han})");
    return R"(\p{sc:Han})";
  } catch (const Error&) {
    return R"(\p{Han})";
  }
}

// Unlike PCRE2, Oniguruma anchors at every line, does not take U+180E for white space, keeps a
// combining mark within its word, and has classes within a class: [a[b]] is [ab], and [a&&[^b]] is
// (?:(?![b])[a]).
std::string to_pcre2(std::string_view pattern) {
  const std::string space = R"(\t-\r\x85\p{Z})";
  constexpr std::string_view word = R"([\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\xB2\xB3\xB9\xBC-\xBE])";
  std::string out = "(?m)";
  size_t class_at = 0;
  bool in_class = false;
  bool in_inner_class = false;
  const auto skip = [&](std::string_view start) {
    const bool is_there = pattern.starts_with(start);
    if (is_there) pattern.remove_prefix(start.size());
    return is_there;
  };
  while (!pattern.empty()) {
    if (skip(R"(\p{Han})")) {
      out += han_script();
      continue;
    }
    if (in_class && pattern.starts_with("&&[^") && pattern.find("]]") != std::string_view::npos) {
      const std::string_view except = pattern.substr(4, pattern.find_first_of("[]", 4) - 4);
      if (skip("&&[^" + std::string(except) + "]]")) {
        out.insert(class_at, "(?:(?!" + to_pcre2("[" + std::string(except) + "]") + ")");
        out += "])";
        in_class = false;
        continue;
      }
    }
    const bool is_union = !pattern.starts_with("[:") && !pattern.starts_with("[^");
    if (in_class && (in_inner_class ? skip("]") : is_union && skip("["))) {
      in_inner_class = !in_inner_class;
      continue;
    }
    const std::string_view item = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    pattern.remove_prefix(item.size());
    if (item == "[") class_at = out.size();
    if (item == "[" || item == "]") in_class = item == "[";
    if (item == R"(\s)") {
      out += in_class ? space : "[" + space + "]";
    } else if (item == R"(\S)" && !in_class) {
      out += "[^" + space + "]";
    } else if (item == R"(\b)" && !in_class) {
      out += fmt::format("(?:(?<={0})(?!{0})|(?<!{0})(?={0}))", word);
    } else {
      out += item;
    }
  }
  return out;
}

bool joins(SplitBehavior behavior, bool previous_matched, bool matched) {
  switch (behavior) {
    case SplitBehavior::MergedWithPrevious:
      return matched && !previous_matched;
    case SplitBehavior::MergedWithNext:
      return previous_matched && !matched;
    case SplitBehavior::Contiguous:
      return matched == previous_matched;
    default:
      return false;
  }
}

}  // namespace

TextPattern TextPattern::literal(std::string text) {
  TextPattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

TextPattern TextPattern::regex(std::string_view oniguruma_pattern) {
  TextPattern pattern;
  pattern.regex_.emplace(to_pcre2(oniguruma_pattern));
  return pattern;
}

std::optional<Regex::Match> TextPattern::find(std::string_view text, size_t from) const {
  if (regex_) return regex_->find(text, from);
  const size_t at = text.find(literal_, from);
  if (at == std::string_view::npos) return std::nullopt;
  return Regex::Match{at, at + literal_.size()};
}

// Calls visit(begin, end, matched) on the matches and on what lies between, while it returns true.
template <class Visit>
bool TextPattern::each_stretch(std::string_view text, Visit visit) const {
  size_t done = 0;
  for (size_t from = 0; from < text.size();) {
    const std::optional<Regex::Match> match = find(text, from);
    if (!match) break;
    if (done < match->begin && !visit(done, match->begin, false)) return false;
    const bool empty_after_match = done > 0 && match->end == done;
    if (!empty_after_match && !visit(match->begin, match->end, true)) return false;
    from = done = match->end;
    if (match->begin == done && done < text.size()) from += first_character(text.substr(done)).size;
  }
  return done == text.size() || visit(done, text.size(), false);
}

std::string TextPattern::replace(std::string_view text, std::string_view content) const {
  std::string out;
  out.reserve(text.size());
  each_stretch(text, [&](size_t begin, size_t end, bool matched) {
    out += matched ? content : text.substr(begin, end - begin);
    return true;
  });
  return out;
}

bool TextPattern::split(Fragment fragment, SplitBehavior behavior, bool invert,
                        const FragmentSink& sink) const {
  size_t start = 0;
  bool previous_matched = false;
  const auto cut = [&](size_t end) {
    const size_t begin = std::exchange(start, end);
    const bool removed = behavior == SplitBehavior::Removed && previous_matched;
    return begin == end || removed || sink(fragment.part(begin, end));
  };
  const auto visit = [&](size_t begin, size_t /*end*/, bool found) {
    const bool matched = found != invert;
    const bool wanted = joins(behavior, previous_matched, matched) || cut(begin);
    previous_matched = matched;
    return wanted;
  };
  return each_stretch(fragment.text, visit) && cut(fragment.text.size());
}

}  // namespace bitpress
