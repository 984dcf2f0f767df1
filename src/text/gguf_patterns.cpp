#include "text/gguf_patterns.h"

#include <algorithm>

#include "base/error.h"
#include "text/steps.h"
#include "text/text_pattern.h"
#include "text/tokenizer_spec.h"

namespace bitpress {
namespace {

constexpr std::string_view kContractions = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
constexpr std::string_view kSpelledContractions =
    "(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])";
constexpr const char* kDeepSeekLetters =
    "\\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-"
    "\u02AF\u0370-\u0373\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1"
    "\u03A3-\u03F5\u03F7-\u0481\u048A-\u052F\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-"
    "\u13FD\u1C90-\u1CBA\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77\u1D79-\u1D9A\u1E00-\u1F15\u1F18"
    "-\u1F1D\u1F20-\u1F45\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-\u1FB4"
    "\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2"
    "-\u1FF4\u1FF6-\u1FFC\u2102\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-"
    "\u212D\u212F-\u2134\u2139\u213C-\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-"
    "\u2CE4\u2CEB-\u2CEE\u2CF2\u2CF3\uA640-\uA66D\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-"
    "\uA78E\uAB70-\uABBF\uFB00-\uFB06\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A\U00010400-"
    "\U0001044F\U000104B0-\U000104D3\U000104D8-\U000104FB\U00010C80-\U00010CB2\U00010CC0-"
    "\U00010CF2\U000118A0-\U000118DF\U0001E900-\U0001E943]+";

// The patterns are spelled as the models' publishers spell them.
std::vector<NamedPatterns> list_named_patterns() {
  const std::string gpt2(kGpt2Words);
  const std::string contractions(kContractions);
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string words = contractions + "|" + lead + R"(\p{L}+)";
  const std::string digit = R"(\p{N})";
  const std::string three_digits = R"(\p{N}{1,3})";
  const std::string signs = R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)";
  const std::string signs_and_slashes = R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const std::string one_line_of_spaces = R"(|\s*[\r\n]|\s+(?!\S)|\s+)";
  const auto cased_words = [&](const std::string& ending, const std::string& except = "") {
    const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M})" + except + "]";
    const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M})" + except + "]";
    return fmt::format("{0}{1}*{2}+{3}|{0}{1}+{2}*{3}|", lead, upper, lower, ending);
  };
  const std::string llama3 = words + "|" + three_digits + signs + spaces;
  const std::string gpt4o =
      cased_words(contractions + "?") + three_digits + signs_and_slashes + spaces;
  const std::string han_and_kana = "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+";
  const std::string han_and_hangul = "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+";
  const auto deepseek = [&](const std::string& digits) -> std::vector<std::string> {
    return {R"([\r\n])",
            kDeepSeekLetters,
            "\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+",
            R"(\s+$)",
            han_and_hangul,
            digits};
  };
  std::string halving_spaces = R"(|\s*[\r\n]+)";
  for (int run = 512; run >= 4; run /= 2) halving_spaces += fmt::format(R"(|\s{{{}}}(?!\S))", run);

  return {
      {{"gpt-2", "phi-2", "olmo", "mpt", "exaone4", "jais", "mellum", "gigachat", "a.x-4.0",
        "trillion", "granite-docling"},
       {gpt2}},
      {{"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"},
       {digit, gpt2}},
      {{"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "pixtral", "midm-2.0", "lfm2"},
       {llama3},
       true},
      {{"dbrx", "smaug-bpe", "glm4", "chatglm-bpe"}, {llama3}},
      {{"qwen2", "deepseek-r1-qwen", "stablelm2", "hunyuan", "solar-open", "megrez", "kormo",
        "grok-2"},
       {words + "|" + digit + signs + spaces}},
      {{"qwen35"},
       {contractions + "|" + lead + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" +
        spaces}},
      {{"tekken"}, {cased_words("") + digit + signs_and_slashes + spaces}, true},
      {{"gpt-4o", "llama4", "minimax-m2", "kanana2"}, {gpt4o}},
      {{"tiny_aya"}, {R"(\d{1,3}(?=(?:\d{3})*\b))", gpt4o}},
      {{"kimi-k2"},
       {R"([\p{Han}]+|)" + cased_words(contractions + "?", R"(&&[^\p{Han}])") + three_digits +
        signs + spaces}},
      {{"youtu"},
       {"[\uAC00-\uD7A3\u3131-\u318E]+|[\uFF01\u2026\u201C\u201D\u2018\u2019\u2014\uFF1A\uFF1B"
        "\uFF0C\u3001-\u303F\uFE30-\uFE4F]+|[\u3105-\u312F]+|" +
            han_and_kana,
        cased_words(contractions + "?") + digit + signs_and_slashes + spaces},
       true},
      {{"deepseek-llm"}, deepseek(digit + "+")},
      {{"deepseek-llm"}, deepseek(digit)},  // no merge joins its digits
      {{"deepseek-coder"}, {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", han_and_hangul, digit}},
      {{"deepseek-v3", "hunyuan-dense", "joyai-llm"},
       {three_digits, han_and_kana,
        R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
        R"(| ?[\p{P}\p{S}]+[\r\n]*)" +
            spaces}},
      {{"seed-coder"}, {words + R"(|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+)" + spaces}},
      {{"exaone-moe"},
       {contractions + "|" + lead + R"((?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+|\p{N})" +
        R"(| ?[^\s\p{L}\p{N}]+[\r\n/]?)" + one_line_of_spaces}},
      {{"jais-2"},
       {words + "|" + three_digits + signs + halving_spaces + R"(|\s{1,2}(?!\S)|\s{1})"}},
      {{"bailingmoe", "bailingmoe2", "llada-moe"},
       {R"('(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*)" +
        one_line_of_spaces}},
      {{"bloom", "poro-chat", "gpt3-finnish"},
       {" ?[^(\\s|[.,!?\u2026\u3002\uFF0C\u3001\u0964\u06D4\u060C])]+"}},
      {{"default"}, {R"([\p{P}\$\+<=>\^~\|]+)", gpt2, digit + "+", "[0-9][0-9][0-9]"}},
  };
}

const std::vector<NamedPatterns>& all_named_patterns() {
  static const std::vector<NamedPatterns> all = list_named_patterns();
  return all;
}

std::string usual_spelling(std::string pattern) {
  for (const auto& [other, usual] :
       {std::pair{kSpelledContractions, kContractions}, {"\r", "\\r"}, {"\n", "\\n"}}) {
    pattern = TextPattern::literal(std::string(other)).replace(pattern, usual);
  }
  return pattern;
}

[[noreturn]] void refuse_pre_tokenizer(const std::string& shown) {
  fail("llama.cpp has no name for the pre-tokenizer {}, and would split text wrongly", shown);
}

std::vector<std::string> patterns_of(const Json& pre_tokenizer) {
  const std::vector<const Json*> steps = sequence_items(pre_tokenizer, "pretokenizers");
  std::vector<std::string> patterns;
  for (const Json* step : steps) {
    const Json& type = member(*step, "type");
    const Json& behavior = member(*step, "behavior");
    const auto regex = string_member(member(*step, "pattern"), "Regex");
    // To keep only the matches is to isolate them, where a pattern leaves nothing between them.
    const bool isolates =
        behavior == "Isolated" || (behavior == "Removed" && member(*step, "invert") == true &&
                                   regex && regex->ends_with(R"(|\s+)"));
    if (step == steps.back()) {
      if (type != "ByteLevel" || member(*step, "add_prefix_space") != false)
        refuse_pre_tokenizer(show_json(*step, 600));
      if (member(*step, "use_regex") != false) patterns.emplace_back(kGpt2Words);
    } else if (type == "Digits") {
      patterns.emplace_back(member(*step, "individual_digits") == true ? R"(\p{N})" : R"(\p{N}+)");
    } else if (type == "Split" && regex && isolates) {
      patterns.push_back(usual_spelling(*regex));
    } else {
      refuse_pre_tokenizer(show_json(*step, 600));
    }
  }
  return patterns;
}

}  // namespace

std::string_view gguf_pre_tokenizer_name(const Json& pre_tokenizer, bool ignore_merges) {
  const std::vector<std::string> patterns = patterns_of(pre_tokenizer);
  const NamedPatterns* found = nullptr;
  for (const NamedPatterns& named : all_named_patterns()) {
    if (named.patterns == patterns && (found == nullptr || named.ignore_merges == ignore_merges))
      found = &named;
  }
  if (found != nullptr) return found->names[0];
  std::string shown;
  for (const std::string& pattern : patterns)
    shown += fmt::format("{} `{}`", shown.empty() ? "that splits by" : " and then", pattern);
  refuse_pre_tokenizer(shown.empty() ? "that does not split" : shown);
}

const NamedPatterns& gguf_patterns_named(std::string_view name) {
  for (const NamedPatterns& named : all_named_patterns()) {
    if (std::ranges::count(named.names, name) > 0) return named;
  }
  fail("the pre-tokenizer \"{}\" is not supported", name.substr(0, 100));
}

Json pre_tokenizer_json(const NamedPatterns& named) {
  const bool ends_as_gpt2 = named.patterns.back() == kGpt2Words;
  Json steps = Json::array();
  for (size_t i = 0; i + (ends_as_gpt2 ? 1 : 0) < named.patterns.size(); ++i) {
    steps.push_back({{"type", "Split"},
                     {"pattern", {{"Regex", named.patterns[i]}}},
                     {"behavior", "Isolated"},
                     {"invert", false}});
  }
  steps.push_back({{"type", "ByteLevel"},
                   {"add_prefix_space", false},
                   {"trim_offsets", false},
                   {"use_regex", ends_as_gpt2}});
  return {{"type", "Sequence"}, {"pretokenizers", steps}};
}

}  // namespace bitpress
