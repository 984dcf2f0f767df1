#include "plan/request.h"

#include "base/error.h"
#include "base/strings.h"
#include "formats/layout.h"

namespace bitpress {
namespace {

Regex compile(const std::string& text) {
  if (text.starts_with("re:")) {
    try {
      return Regex(text.substr(3));
    } catch (const Error& error) {
      fail_usage("{}", error.what());
    }
  }
  std::vector<std::string> literals;
  for (const std::string_view literal : split(text, '*')) literals.push_back(escape_regex(literal));
  return Regex(fmt::format(R"((^|\.){}(\.|$))", fmt::join(literals, ".*")));
}

}  // namespace

Pattern::Pattern(std::string flag, const std::string& text)
    : label_(std::move(flag) + " " + text), regex_(compile(text)) {}

bool Pattern::matches(const std::string& tensor_name) const {
  return regex_.search(tensor_name) || regex_.search(module_of(tensor_name));
}

std::vector<Pattern> parse_patterns(const std::string& flag,
                                    const std::vector<std::string>& texts) {
  std::vector<Pattern> patterns;
  patterns.reserve(texts.size());
  for (const std::string& text : texts) patterns.emplace_back(flag, text);
  return patterns;
}

void fail_unmatched(const Pattern& pattern) {
  fail_usage(
      "{} matches no tensor; a pattern takes whole name segments, as in layers.1 or mlp.*_proj, "
      "and "
      "--dry-run lists the names",
      pattern.label());
}

}  // namespace bitpress
