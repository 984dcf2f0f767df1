#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace bitpress {

// A PCRE2 expression over UTF-8, with Unicode classes. Threads may share one.
class Regex {
 public:
  struct Match {
    size_t begin;
    size_t end;
  };

  // A bad pattern is an Error. `jit` pays off only for one that is tried many times.
  explicit Regex(std::string_view pattern, bool jit = true);

  // The first match at or after `from`.
  std::optional<Match> find(std::string_view text, size_t from = 0) const;
  bool search(std::string_view text) const { return find(text).has_value(); }
  // Like Python's re.match.
  bool matches_start(std::string_view text) const;

 private:
  std::string pattern_;
  std::shared_ptr<pcre2_real_code_8> code_;
};

// A pattern that matches `text` literally.
std::string escape_regex(std::string_view text);

}  // namespace bitpress
