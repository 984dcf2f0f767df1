#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/json.h"

namespace bitpress {

// The options of a language model's config, or of an object within it. It remembers which have been
// read, so that one that no family heeds is refused and not ignored.
class Config {
 public:
  Config(const Json& options, std::filesystem::path file)
      : options_(options), file_(std::move(file)) {}

  // An option that is absent or null takes the default, and is an Error if there is none.
  size_t size(std::string_view key, std::optional<size_t> otherwise = {});  // above zero
  std::optional<size_t> whole(std::string_view key);                        // or zero
  size_t tokens(std::string_view key, size_t otherwise, size_t least = 1);  // which may be many
  double number(std::string_view key, std::optional<double> otherwise = {});
  bool flag(std::string_view key, bool otherwise);
  std::string word(std::string_view key, std::string_view otherwise);
  std::vector<std::string> words(std::string_view key);
  std::vector<size_t> wholes(std::string_view key);
  Config section(std::string_view key);
  bool has(std::string_view key);
  bool is_null(std::string_view key);  // and not just absent

  // "FILE: KEY is VALUE, which bitpress cannot run: WHY"
  [[noreturn]] void refuse(std::string_view key, std::string_view why) const;
  // Refuses any option that is set, has not been read, and by its name could change the arithmetic.
  // Configs also hold notes for other tools, which transformers ignores too.
  void refuse_unread(bool whatever_the_name = false) const;

 private:
  const Json& read(std::string_view key);

  const Json& options_;
  std::filesystem::path file_;
  std::set<std::string, std::less<>> read_;
};

}  // namespace bitpress
