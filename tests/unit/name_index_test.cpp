#include "base/name_index.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/regex.h"
#include "base/strings.h"

namespace bitpress {
namespace {

TEST(NameIndex, NeverLeavesOutANameThatMatches) {
  std::mt19937 random(1);
  const auto draw = [&](std::string_view choices, size_t most) {
    const std::vector<std::string_view> parts = split(choices, ' ');
    std::string text;
    for (size_t left = random() % (most + 1); left > 0; --left)
      text += parts[random() % parts.size()];
    return text;
  };
  std::vector<std::string> names(200);
  for (std::string& name : names) name = draw("a a a b b b A 1 1 . . ] { | \xC3\xA9", 6);
  std::vector<std::string> patterns;
  std::vector<Regex> regexes;
  while (patterns.size() < 10000) {
    const std::string pattern = draw(
        R"(a a a b b A 1 . \. ( ( ) ) ) | ? * + {0} {1,2} { } ^ $ [ ] [ab] [^a] [.] []a] [\]a] \d \b )"
        R"(\| (?: (?! (?= (?<= (?i) (?x) (?#a) (?<n> \1 \x61 \Q \E [[:alpha:]] (*ACCEPT) (a|b) )"
        "\xC3\xA9",
        7);
    try {
      regexes.emplace_back(pattern, false);
      patterns.push_back(pattern);
    } catch (const Error&) {
      continue;
    }
  }
  std::vector<NameIndex::Query> queries;
  queries.reserve(patterns.size());
  for (const std::string& pattern : patterns) queries.push_back({pattern, true});
  const NameIndex index(names, queries);
  for (size_t i = 0; i < patterns.size(); ++i) {
    const std::vector<uint32_t> candidates = index.candidates(i);
    for (uint32_t name = 0; name < names.size(); ++name) {
      ASSERT_TRUE(std::ranges::binary_search(candidates, name) || !regexes[i].search(names[name]))
          << patterns[i] << " matches " << names[name];
    }
  }
}

TEST(NameIndex, GivesOnlyTheLayerThatAPatternSpellsOut) {
  std::vector<std::string> names(1000);
  for (size_t i = 0; i < names.size(); ++i)
    names[i] = fmt::format("model.layers.{:02}.mlp.experts.{}.up_proj", i / 10, i % 10);
  const std::vector<NameIndex::Query> queries{
      {"37.mlp.experts.4"},
      {"model.layers.37.mlp.experts.4.up_proj$", true},
      {R"(.*layers\.37\..*experts[.]4\.\w+)", true},
      {R"((?!mtp\.)(.*\.)?layers\.(37)\.mlp\.experts\.4\.(?:up|gate)_proj$)", true},
      {R"((?i)^nothing$|37\.MLP\.experts\.4)", true}};
  const NameIndex index(names, queries);
  for (size_t i = 0; i < queries.size(); ++i)
    EXPECT_THAT(index.candidates(i), testing::ElementsAre(374)) << queries[i].text;
}

}  // namespace
}  // namespace bitpress
