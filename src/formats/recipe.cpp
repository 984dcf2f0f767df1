#include "formats/recipe.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/name_index.h"
#include "base/regex.h"
#include "base/strings.h"

namespace bitpress {
namespace {

constexpr size_t kTriesWorthJit = 100;

bool is_regex(const Rule& rule) {
  return rule.match == Rule::Match::Search || rule.match == Rule::Match::Start;
}

// Lays a rule that is no whole name over the verdicts so far. False if it matches no module.
bool apply_pattern(const Rule& rule, const std::vector<std::string>& modules,
                   const std::vector<uint32_t>& candidates, std::vector<Verdict>& verdicts) {
  std::optional<Regex> regex;
  if (is_regex(rule)) regex.emplace(rule.key, candidates.size() > kTriesWorthJit);
  const auto matches = [&](const std::string& module) {
    if (!regex) return contains(module, rule.key);
    return rule.match == Rule::Match::Start ? regex->matches_start(module) : regex->search(module);
  };
  bool used = false;
  for (const uint32_t i : candidates) {
    const bool wins = verdicts[i].by == Verdict::By::Default || rule.beats_names;
    if ((!wins && used) || !matches(modules[i])) continue;
    used = true;
    if (wins) verdicts[i] = {rule.scheme, Verdict::By::Pattern, rule.names_group_size};
  }
  return used;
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
  std::vector<size_t> patterns;
  std::vector<NameIndex::Query> queries;  // for each pattern, and then for each block
  std::vector<bool> used(rules.size());
  for (size_t i = 0; i < rules.size(); ++i) {
    const Rule& rule = rules[i];
    if (!is_regex(rule) && present.contains(rule.key)) {
      by_name.emplace(rule.key, i);
      used[i] = true;
    } else if (rule.match != Rule::Match::Name) {
      patterns.push_back(i);
      queries.push_back({rule.key, is_regex(rule)});
    }
  }
  for (const std::string& block : blocks) queries.push_back({block});
  const NameIndex index(modules, queries);

  Verdicts verdicts{std::vector<Verdict>(modules.size())};
  std::vector<bool> in_blocks(modules.size(), blocks.empty());
  for (size_t i = 0; i < blocks.size(); ++i) {
    std::vector<uint32_t> inside = index.candidates(patterns.size() + i);
    std::erase_if(inside, [&](uint32_t at) { return !modules[at].starts_with(blocks[i]); });
    for (const uint32_t at : inside) in_blocks[at] = true;
    if (inside.empty() && blocks[i] != "none") verdicts.unused_keys.push_back(blocks[i]);
  }
  for (size_t i = 0; i < modules.size(); ++i) {
    if (const auto named = by_name.find(modules[i]); named != by_name.end()) {
      const Rule& rule = rules[named->second];
      verdicts.of_modules[i] = {rule.scheme, Verdict::By::Name, rule.names_group_size};
    } else if (covers_the_rest && in_blocks[i]) {
      verdicts.of_modules[i].scheme = scheme;
    }
  }
  for (size_t i = 0; i < patterns.size(); ++i) {
    used[patterns[i]] =
        apply_pattern(rules[patterns[i]], modules, index.candidates(i), verdicts.of_modules);
  }
  for (size_t i = 0; i < rules.size(); ++i) {
    // Writers name the head whether or not it is stored.
    if (!used[i] && !(contains(rules[i].key, "lm_head") && !rules[i].scheme)) {
      verdicts.unused_keys.push_back(rules[i].key);
    }
  }
  return verdicts;
}

void Recipe::check_patterns() const {
  for (const Rule& rule : rules) {
    if (is_regex(rule)) std::ignore = Regex(rule.key, false);
  }
}

void check_spelling(const Json& object, const std::vector<std::string_view>& known) {
  if (!object.is_object()) fail("expected an object, but found {}", show_json(object));
  for (const auto& entry : object.get_ref<const Json::object_t&>()) {
    if (std::find(known.begin(), known.end(), entry.first) != known.end()) continue;
    const std::string_view meant = nearest_word(entry.first, known);
    if (!meant.empty()) fail("unknown key \"{}\"; did you mean \"{}\"?", entry.first, meant);
  }
}

Scheme with_block(Scheme scheme, const Json& block) {
  const auto is_side = [](const Json& n) { return n.is_number_integer() && n > 0 && n <= 65536; };
  if (!block.is_array() || block.size() != 2 || !is_side(block[0]) || !is_side(block[1])) {
    fail("{} is not a block size like [128, 128]", show_json(block));
  }
  scheme.block_rows = block[0].get<int>();
  scheme.group_size = block[1].get<int>();
  return scheme;
}

std::optional<int64_t> size_member(const Json& object, std::string_view key) {
  const std::optional<int64_t> size = int_member(object, key);
  if (!size && object.contains(key)) fail("\"{}\" is null; give a number, or leave it out", key);
  return size;
}

bool is_float_width(int64_t bits) { return bits == 16 || bits == 32 || bits == 64; }

Scheme with_sizes(Scheme scheme, const Json& entry, std::string_view bits_key, bool has_groups) {
  const auto named = [&](std::string_view key, int64_t bits, int64_t group_size) {
    try {
      return checked_scheme(scheme, bits, group_size);
    } catch (const Error& error) {
      if (!entry.contains(key)) throw;
      fail("\"{}\": {}", key, error.what());
    }
  };
  const int bits =
      named(bits_key, size_member(entry, bits_key).value_or(scheme.bits), kPerRow).bits;
  return named("group_size", bits,
               has_groups ? size_member(entry, "group_size").value_or(scheme.group_size) : kPerRow);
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
