#include "formats/recipe.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/regex.h"
#include "base/strings.h"

namespace bitpress {
namespace {

struct PatternRule {
  size_t index;
  std::optional<Regex> regex;  // unset: a substring
};

bool matches(const PatternRule& pattern, const Rule& rule, const std::string& module) {
  if (!pattern.regex) return contains(module, rule.key);
  return rule.match == Rule::Match::Start ? pattern.regex->matches_start(module)
                                          : pattern.regex->search(module);
}

void find_unknown_keys(const Json& object, const KeyGuide& guide, const std::string& place,
                       std::map<std::string, std::string>& found) {
  if (!object.is_object()) return;
  std::vector<std::string_view> known = split(guide.keys, ' ');
  for (const auto& inner : guide.inner) known.push_back(inner.key);
  for (const auto& entry : object.get_ref<const Json::object_t&>()) {
    const std::string& key = entry.first;
    const auto inner = std::ranges::find_if(
        guide.inner, [&](const auto& named) { return named.key == key || named.key == "*"; });
    if (inner != guide.inner.end()) {
      find_unknown_keys(entry.second, inner->guide, fmt::format("{}{}.", place, key), found);
    } else if (std::ranges::count(known, key) == 0 && !found.contains(key)) {
      const std::string_view meant = nearest_word(key, known);
      found[key] = place + key + (meant.empty() ? "" : fmt::format(" (did you mean {}?)", meant));
    }
  }
}

}  // namespace

KeyGuide KeyGuide::table(KeyGuide entry) { return {"", {{"*", std::move(entry)}}}; }

std::vector<std::string> unknown_keys(const Json& manifest, const KeyGuide& guide) {
  std::map<std::string, std::string> found;
  find_unknown_keys(manifest, guide, "", found);
  std::vector<std::string> places;
  for (auto& entry : found) places.push_back(std::move(entry.second));
  return places;
}

Recipe::Verdicts Recipe::judge(const std::vector<std::string>& modules) const {
  std::unordered_set<std::string_view> present;
  if (!rules.empty()) present = {modules.begin(), modules.end(), modules.size()};
  std::unordered_map<std::string_view, size_t> by_name;
  std::vector<PatternRule> patterns;
  std::vector<bool> used(rules.size());
  for (size_t i = 0; i < rules.size(); ++i) {
    const Rule& rule = rules[i];
    if (rule.match == Rule::Match::Search || rule.match == Rule::Match::Start) {
      patterns.push_back({i, Regex(rule.key)});
    } else if (present.contains(rule.key)) {
      by_name.emplace(rule.key, i);
      used[i] = true;
    } else if (rule.match == Rule::Match::NameOrPart) {
      patterns.push_back({i, std::nullopt});
    }
  }

  Verdicts verdicts;
  for (const std::string& module : modules) {
    Verdict verdict;
    const auto starts = [&](const std::string& block) { return module.starts_with(block); };
    if (const auto named = by_name.find(module); named != by_name.end()) {
      verdict = {rules[named->second].scheme, Verdict::By::Name,
                 rules[named->second].names_group_size};
    } else if (covers_the_rest &&
               (blocks.empty() || std::any_of(blocks.begin(), blocks.end(), starts))) {
      verdict.scheme = scheme;
    }
    for (const PatternRule& pattern : patterns) {
      const Rule& rule = rules[pattern.index];
      const bool wins = verdict.by == Verdict::By::Default || rule.beats_names;
      if ((!wins && used[pattern.index]) || !matches(pattern, rule, module)) continue;
      used[pattern.index] = true;
      if (wins) verdict = {rule.scheme, Verdict::By::Pattern, rule.names_group_size};
    }
    verdicts.of_modules.push_back(verdict);
  }
  for (const std::string& block : blocks) {
    const auto is_inside = [&](const std::string& module) { return module.starts_with(block); };
    if (block != "none" && std::ranges::none_of(modules, is_inside))
      verdicts.unused_keys.push_back(block);
  }
  for (size_t i = 0; i < rules.size(); ++i) {
    // Writers name the head whether or not it is stored.
    if (!used[i] && !(contains(rules[i].key, "lm_head") && !rules[i].scheme)) {
      verdicts.unused_keys.push_back(rules[i].key);
    }
  }
  return verdicts;
}

void check_spelling(const Json& object, const std::vector<std::string_view>& known) {
  if (!object.is_object()) fail("expected an object, but found {}", object.dump().substr(0, 60));
  for (const auto& entry : object.get_ref<const Json::object_t&>()) {
    if (std::find(known.begin(), known.end(), entry.first) != known.end()) continue;
    const std::string_view meant = nearest_word(entry.first, known);
    if (!meant.empty()) fail("unknown key \"{}\"; did you mean \"{}\"?", entry.first, meant);
  }
}

Scheme with_block(Scheme scheme, const Json& block) {
  const auto is_side = [](const Json& n) { return n.is_number_integer() && n > 0 && n <= 65536; };
  if (!block.is_array() || block.size() != 2 || !is_side(block[0]) || !is_side(block[1])) {
    fail("{} is not a block size like [128, 128]", block.dump());
  }
  scheme.block_rows = block[0].get<int>();
  scheme.group_size = block[1].get<int>();
  return scheme;
}

Scheme checked_scheme(Scheme scheme, int64_t bits, int64_t group_size) {
  if (bits < 2 || bits > 8) fail("cannot use {} bits; use 2 to 8", bits);
  if (group_size != kPerRow && (group_size < 1 || group_size > (1 << 20))) {
    fail("cannot use groups of {}; use a size like 128, or -1 for whole rows", group_size);
  }
  scheme.bits = static_cast<int>(bits);
  scheme.group_size = static_cast<int>(group_size);
  return scheme;
}

}  // namespace bitpress
