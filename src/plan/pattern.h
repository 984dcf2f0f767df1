#pragma once

#include <string>
#include <vector>

#include "base/regex.h"

namespace bitpress {

// A pattern of --ignore or --include: whole dot-separated segments, with * for anything, or "re:"
// and a regular expression.
class Pattern {
 public:
  Pattern(std::string flag, const std::string& text);

  // A tensor matches by its own name or its module's.
  bool matches(const std::string& tensor_name) const;
  const std::string& label() const { return label_; }  // "--ignore layers.1"

 private:
  std::string label_;
  Regex regex_;
};

std::vector<Pattern> parse_patterns(const std::string& flag, const std::vector<std::string>& texts);

[[noreturn]] void fail_unmatched(const Pattern& pattern);

}  // namespace bitpress
