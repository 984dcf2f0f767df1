#include "base/name_index.h"

#include <algorithm>
#include <cctype>
#include <functional>

#include "base/strings.h"

namespace bitpress {
namespace {

// An outline is a pattern in lower case, with only these two wildcards.
constexpr char kAnyCharacter = '\1';
constexpr char kAnyText = '\2';
using Outlines = std::vector<std::string>;  // alternatives
constexpr size_t kMostOutlines = 64;

bool is_ascii_character(char c) { return static_cast<uint8_t>(c) < 0x80; }

std::string outline_of(std::string_view literal) {
  std::string outline = lower(literal);
  std::ranges::replace_if(outline, std::not_fn(is_ascii_character), kAnyText);
  return outline;
}

// Gives outlines that match whatever a regular expression does, and perhaps more.
class Outliner {
 public:
  explicit Outliner(std::string_view pattern) : rest_(pattern) {}

  Outlines read() {
    Outlines outlines = alternatives();
    return understood_ && rest_.empty() ? outlines : Outlines{""};
  }

 private:
  bool take(std::string_view start) {
    const bool found = rest_.starts_with(start);
    if (found) rest_.remove_prefix(start.size());
    return found;
  }

  char next() {
    understood_ &= !rest_.empty();
    if (!understood_) return kAnyText;
    const char c = rest_[0];
    rest_.remove_prefix(1);
    return c;
  }

  Outlines alternatives() {
    Outlines all;
    do {
      for (std::string& outline : sequence()) all.push_back(std::move(outline));
    } while (take("|"));
    return all;
  }

  Outlines sequence() {
    Outlines starts{""};
    while (understood_ && !rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
      Outlines ends = atom();
      if (take_repeats() || (starts.size() > 1 && starts.size() * ends.size() > kMostOutlines))
        ends = {{kAnyText}};
      const size_t count = starts.size();
      for (size_t i = 0; i < count; ++i) {
        for (size_t j = 1; j < ends.size(); ++j) starts.push_back(starts[i] + ends[j]);
        starts[i] += ends[0];
      }
    }
    return starts;
  }

  bool take_repeats() {
    const size_t before = rest_.size();
    while (understood_ && !rest_.empty() && contains("*+?{", rest_.substr(0, 1))) {
      if (next() != '{') continue;
      while (understood_ && !take("}")) understood_ &= is_one_of(next(), "0123456789, ");
    }
    return rest_.size() < before;
  }

  Outlines atom() {
    if (take("(")) return group();
    if (take("^") || take("$")) return {""};
    if (take(".")) return {{kAnyCharacter}};
    if (take("[")) return {character_class()};
    const bool escaped = take("\\");
    const char c = next();
    if (!escaped || std::isalnum(static_cast<uint8_t>(c)) == 0) return {outline_of({&c, 1})};
    if (is_one_of(c, "bBAZz")) return {""};
    understood_ &= is_one_of(c, "dDwWsS");
    return {{kAnyCharacter}};
  }

  Outlines group() {
    const bool looks_around = take("?=") || take("?!") || take("?<=") || take("?<!");
    const bool is_plain = looks_around || take("?:") || take("?i:") || rest_.starts_with("?i)");
    understood_ &= is_plain || !(rest_.starts_with('?') || rest_.starts_with('*'));
    if (!understood_ || take("?i)")) return {""};
    understood_ &= ++depth_ < 100;
    const Outlines inside = alternatives();
    --depth_;
    understood_ &= take(")");
    return looks_around ? Outlines{""} : inside;
  }

  std::string character_class() {
    const std::string_view start = rest_;
    take("^");
    take("]");
    while (understood_ && !take("]")) {
      const char c = next();
      understood_ &= c != '[' && !(c == '\\' && is_one_of(next(), "QEc"));
    }
    return start.size() - rest_.size() == 2 ? outline_of(start.substr(0, 1))
                                            : std::string{kAnyCharacter};
  }

  static bool is_one_of(char c, std::string_view set) { return contains(set, {&c, 1}); }

  std::string_view rest_;
  int depth_ = 0;
  bool understood_ = true;  // false after syntax that is not known here
};

uint64_t edge_key(uint32_t parent, char c) {
  return uint64_t{parent} << 8 | static_cast<uint8_t>(c);
}

}  // namespace

NameIndex::NameIndex(const std::vector<std::string>& names, const std::vector<Query>& queries) {
  if (queries.empty()) return;
  for (const Query& query : queries) {
    auto& alternatives = runs_.emplace_back();
    for (const std::string& outline :
         query.is_regex ? Outliner(query.text).read() : Outlines{outline_of(query.text)}) {
      auto& runs = alternatives.emplace_back();
      for (const std::string_view run : split(outline, kAnyText)) runs.push_back(add_run(run));
    }
  }
  for (uint32_t i = 0; i < names.size(); ++i) {
    if (!std::ranges::all_of(names[i], is_ascii_character)) unindexed_.push_back(i);
    const std::string name = lower(names[i]);
    for (size_t at = 0; at <= name.size(); ++at) find_runs(0, std::string_view(name).substr(at), i);
  }
}

NameIndex::Node NameIndex::add_run(std::string_view run) {
  Node node = 0;
  for (const char c : run)
    node = edges_.try_emplace(edge_key(node, c), edges_.size() + 1).first->second;
  holders_.try_emplace(node);
  return node;
}

void NameIndex::find_runs(Node node, std::string_view rest, uint32_t name) {
  if (const auto run = holders_.find(node); run != holders_.end()) {
    if (run->second.empty() || run->second.back() != name) run->second.push_back(name);
  }
  if (rest.empty()) return;
  for (const char c : {kAnyCharacter, rest[0]}) {
    const auto edge = edges_.find(edge_key(node, c));
    if (edge != edges_.end()) find_runs(edge->second, rest.substr(1), name);
    if (c == rest[0]) break;
  }
}

std::vector<uint32_t> NameIndex::candidates(size_t query) const {
  std::vector<uint32_t> found = unindexed_;
  for (const std::vector<Node>& runs : runs_[query]) {
    std::vector<const std::vector<uint32_t>*> lists;
    for (const Node run : runs) lists.push_back(&holders_.at(run));
    std::ranges::sort(lists, {}, [](const auto* list) { return list->size(); });
    for (const uint32_t name : *lists[0]) {
      const auto has_name = [&](const auto* list) {
        return std::ranges::binary_search(*list, name);
      };
      if (std::all_of(lists.begin() + 1, lists.end(), has_name)) found.push_back(name);
    }
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

}  // namespace bitpress
