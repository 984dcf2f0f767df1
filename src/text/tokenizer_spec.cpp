#include "text/tokenizer_spec.h"

#include <algorithm>
#include <string>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "containers/gguf.h"
#include "text/unicode.h"

namespace bitpress {
namespace {

[[noreturn]] void refuse(std::string_view kind, std::string_view name) {
  fail("the {} \"{}\" is not supported", kind, name);
}

std::string text_of(const Json& object, std::string_view key) {
  std::optional<std::string> text = string_member(object, key);
  if (!text) fail("\"{}\" is missing from {}", key, object.dump().substr(0, 80));
  return *std::move(text);
}

bool flag(const Json& object, std::string_view key, bool absent = false) {
  return bool_member(object, key).value_or(absent);
}

// `names` are in the order of the enum.
template <class Enum>
Enum choose(std::string_view kind, std::string_view name,
            std::initializer_list<std::string_view> names) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) refuse(kind, name);
  return static_cast<Enum>(found - names.begin());
}

template <class Step>
std::vector<Step> read_steps(const Json& json, std::string_view list, Step (*read)(const Json&)) {
  std::vector<Step> steps;
  for (const Json* item : sequence_items(json, list)) steps.push_back(read(*item));
  return steps;
}

TextPattern read_pattern(const Json& json) {
  const Json& pattern = member(json, "pattern");
  if (const auto regex = string_member(pattern, "Regex")) return TextPattern::regex(*regex);
  return TextPattern::literal(text_of(pattern, "String"));
}

PrependScheme read_prepend_scheme(const Json& json) {
  if (!flag(json, "add_prefix_space", true)) return PrependScheme::Never;
  return choose<PrependScheme>("prepend_scheme",
                               string_member(json, "prepend_scheme").value_or("always"),
                               {"always", "first", "never"});
}

NormalizeStep read_normalizer(const Json& json) {
  const std::string type = text_of(json, "type");
  if (type == "Prepend") {
    return [start = text_of(json, "prepend")](std::string_view text) {
      return text.empty() ? std::string() : std::string(start).append(text);
    };
  }
  if (type == "Replace") {
    return [pattern = read_pattern(json), content = text_of(json, "content")](
               std::string_view text) { return pattern.replace(text, content); };
  }
  const auto form = choose<UnicodeForm>("normalizer", type, {"NFC", "NFD", "NFKC", "NFKD"});
  return [form](std::string_view text) { return to_unicode_form(text, form); };
}

PreTokenizeStep read_pre_tokenizer(const Json& json) {
  const std::string type = text_of(json, "type");
  if (type == "ByteLevel") {
    return byte_level_step(flag(json, "add_prefix_space", true), flag(json, "use_regex", true));
  }
  if (type == "Split") {
    const auto behavior = choose<SplitBehavior>(
        "Split behavior", text_of(json, "behavior"),
        {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"});
    return split_step(read_pattern(json), behavior, flag(json, "invert"));
  }
  if (type == "Digits") {
    const bool individual = flag(json, "individual_digits");
    return split_step(TextPattern::regex(individual ? R"(\p{N})" : R"(\p{N}+)"),
                      SplitBehavior::Isolated);
  }
  if (type == "Metaspace") {
    return metaspace_step(text_of(json, "replacement"), read_prepend_scheme(json),
                          flag(json, "split", true));
  }
  refuse("pre-tokenizer", type);
}

DecodeStep read_decoder(const Json& json) {
  const std::string type = text_of(json, "type");
  if (type == "ByteLevel") return decode_byte_level;
  if (type == "ByteFallback") return decode_byte_fallback;
  if (type == "Fuse") return fuse_tokens;
  if (type == "Replace") return decode_replace_step(read_pattern(json), text_of(json, "content"));
  if (type == "Metaspace") {
    return decode_metaspace_step(text_of(json, "replacement"), read_prepend_scheme(json));
  }
  if (type == "Strip") {
    return decode_strip_step(text_of(json, "content"), int_member(json, "start").value_or(0),
                             int_member(json, "stop").value_or(0));
  }
  refuse("decoder", type);
}

Surround read_post_processor(const Json& json) {
  const std::string type = text_of(json, "type");
  if (type == "ByteLevel") return {};  // it only trims offsets
  if (type != "TemplateProcessing") refuse("post-processor", type);
  Surround surround;
  std::vector<int32_t>* side = &surround.before;
  for (const Json& item : member(json, "single")) {
    if (!member(item, "Sequence").is_null()) {
      side = &surround.after;
      continue;
    }
    const std::string name = text_of(member(item, "SpecialToken"), "id");
    const Json& ids = member(member(member(json, "special_tokens"), name), "ids");
    const auto is_id = [](const Json& id) {
      return id.is_number_unsigned() && id.get<uint64_t>() < Vocabulary::kIdLimit;
    };
    if (!ids.is_array() || !std::all_of(ids.begin(), ids.end(), is_id)) {
      fail("the post-processor has no valid ids for \"{}\"", name);
    }
    for (const Json& id : ids) side->push_back(id.get<int32_t>());
  }
  return surround;
}

Bpe read_model(const Json& json, BpeTables tables) {
  check_bpe_model(json, tables);
  return {Vocabulary(std::move(tables.tokens), std::move(tables.ids)),
          tables.merges,
          {.unknown_token = string_member(json, "unk_token"),
           .fuse_unknown = flag(json, "fuse_unk"),
           .byte_fallback = flag(json, "byte_fallback"),
           .ignore_merges = flag(json, "ignore_merges")}};
}

}  // namespace

std::vector<const Json*> sequence_items(const Json& json, std::string_view list) {
  if (json.is_null()) return {};
  if (text_of(json, "type") != "Sequence") return {&json};
  std::vector<const Json*> items;
  for (const Json& item : member(json, list)) {
    for (const Json* inner : sequence_items(item, list)) items.push_back(inner);
  }
  return items;
}

void check_bpe_model(const Json& json, const BpeTables& tables) {
  const std::string type = string_member(json, "type").value_or("BPE");
  if (type != "BPE") refuse("model", type);
  if (tables.ids.empty() || !member(json, "merges").is_array()) {
    fail("has no BPE model with \"vocab\" and \"merges\"");
  }
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!string_member(json, affix).value_or("").empty()) refuse("BPE option", affix);
  }
  if (number_member(json, "dropout").value_or(0) != 0) refuse("BPE option", "dropout");
}

// Like `tokenizers`, this numbers new tokens in order, whatever ids the file states.
std::vector<AddedToken> read_added_tokens(const Json& list, const Vocabulary& vocabulary) {
  std::vector<AddedToken> tokens;
  std::unordered_set<std::string> seen;
  auto next_id = static_cast<int32_t>(vocabulary.size());
  for (const Json& json : list) {
    std::string content = text_of(json, "content");
    if (content.empty() || !seen.insert(content).second) continue;
    const int32_t known = vocabulary.find(content);
    tokens.push_back({.content = std::move(content),
                      .id = known == kNoToken ? next_id++ : known,
                      .single_word = flag(json, "single_word"),
                      .lstrip = flag(json, "lstrip"),
                      .rstrip = flag(json, "rstrip"),
                      .normalized = flag(json, "normalized", !flag(json, "special")),
                      .special = flag(json, "special")});
  }
  return tokens;
}

Surround read_surround(const Json& post_processor) {
  Surround all;
  for (const auto& [before, after] :
       read_steps(post_processor, "processors", read_post_processor)) {
    all.before.insert(all.before.begin(), before.begin(), before.end());
    all.after.insert(all.after.end(), after.begin(), after.end());
  }
  return all;
}

TokenizerSpec read_tokenizer_spec(const fs::path& file) {
  BpeTables tables;
  const Json json =
      starts_as_gguf(file)
          ? parse_gguf_tokenizer(read_gguf(File(file, File::Mode::Read)).metadata, tables)
          : parse_tokenizer_json(file, tables);
  TokenizerSpec spec{.model = read_model(member(json, "model"), std::move(tables))};
  spec.added_tokens = read_added_tokens(member(json, "added_tokens"), spec.model.vocabulary());
  spec.normalizers = read_steps(member(json, "normalizer"), "normalizers", read_normalizer);
  spec.pre_tokenizers =
      read_steps(member(json, "pre_tokenizer"), "pretokenizers", read_pre_tokenizer);
  spec.surround = read_surround(member(json, "post_processor"));
  spec.decoders = read_steps(member(json, "decoder"), "decoders", read_decoder);
  if (member(json, "decoder").is_null()) {
    spec.decoders.emplace_back([](std::vector<std::string>& tokens) {
      for (size_t i = 1; i < tokens.size(); ++i) tokens[i - 1] += ' ';
    });
  }
  return spec;
}

}  // namespace bitpress
