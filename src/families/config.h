#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>

#include "base/json.h"

namespace bitpress {

// A language model's config, or an object within it, as the options that its family declares:
//
//   option            read from the key of that name      option<a|b   from `a`, or else from `b`
//   option=default    either of these, with a default     option:=x    always x
//
// A later declaration replaces an earlier one. An option that is not declared is never set.
class Config {
 public:
  // The first reason why the model cannot be run. Such a model can still be compressed.
  struct Faults {
    std::string first;
    bool lacks_sizes = false;
  };

  Config(const Json& json, std::filesystem::path file, std::span<const std::string_view> declared);

  bool declares(std::string_view option) const { return declared_.contains(option); }
  std::string_view key_of(std::string_view option) const;  // empty if none is read
  bool has(std::string_view option) { return !read(option).is_null(); }

  // An absent value takes the declared default, and a null one `otherwise`. Only a size
  // that no model has is an Error; any other fault is kept.
  size_t size(std::string_view option, std::optional<size_t> otherwise = {});
  std::optional<size_t> whole(std::string_view option, size_t least = 0);
  double number(std::string_view option, std::optional<double> otherwise = {});
  bool flag(std::string_view option, bool otherwise = false);
  std::string word(std::string_view option, std::string_view otherwise);
  std::vector<std::string> words(std::string_view option);
  std::vector<size_t> wholes(std::string_view option);
  std::vector<double> numbers(std::string_view option);
  Config section(std::string_view option);  // all of whose keys are options

  void refuse(std::string_view option, std::string_view why);
  // Refuses the keys that are set and were not read: in a section any, and else those that are
  // known to change some model's arithmetic. Configs also hold notes for other tools.
  void refuse_unread();
  const Faults& faults() const { return *faults_; }

 private:
  struct Declaration {  // NOLINT(bugprone-exception-escape): only from within Json's destructor
    std::vector<std::string_view> keys;
    Json otherwise;
  };

  const Json& read(std::string_view option);
  std::string fault(std::string_view key, std::string_view why) const;

  const Json& json_;
  std::filesystem::path file_;
  std::map<std::string_view, Declaration> declared_;  // empty in a section
  std::set<std::string, std::less<>> read_;
  std::shared_ptr<Faults> faults_ = std::make_shared<Faults>();
};

}  // namespace bitpress
