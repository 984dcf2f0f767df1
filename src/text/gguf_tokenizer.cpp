// From tokenizer.json to GGUF's keys.

#include "text/gguf_tokenizer.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/strings.h"
#include "text/gguf_keys.h"
#include "text/gguf_patterns.h"

namespace bitpress {
namespace {

// An object copies its values when it grows, and the lists here take tens of megabytes.
void make_room_for_keys(Json& metadata, size_t more) {
  constexpr size_t kForTheCaller = 128;
  if (metadata.is_null()) metadata = Json::object();
  metadata.get_ref<Json::object_t&>().reserve(metadata.size() + more + kForTheCaller);
}

bool is_byte_token(std::string_view token) {
  return token.size() == 6 && token.starts_with("<0x") && token.ends_with('>') &&
         token.substr(3, 2).find_first_not_of("0123456789ABCDEF") == std::string_view::npos;
}

// llama.cpp hides control tokens, even from its own parsers of thoughts and tool calls.
TokenType type_of_added(const AddedToken& token) {
  constexpr std::string_view kParsed[] = {"<|channel>",   "<channel|>",       "<|tool_call>",
                                          "<tool_call|>", "<|tool_response>", "<tool_response|>",
                                          "<|\"|>"};
  const std::string& text = token.content;
  const bool looks_special = (text.starts_with("<|") && text.ends_with("|>")) ||
                             (text.starts_with("<\uFF5C") && text.ends_with("\uFF5C>"));
  return (token.special || looks_special) && std::ranges::count(kParsed, text) == 0
             ? TokenType::Control
             : TokenType::UserDefined;
}

class TokenizerExport {
 public:
  TokenizerExport(const fs::path& folder, size_t rows, Json& metadata)
      : folder_(folder),
        configs_(folder),
        json_(parse_tokenizer_json(folder / "tokenizer.json", tables_)),
        vocabulary_(tables_.tokens, tables_.ids),
        rows_(rows),
        metadata_(metadata) {}

  std::vector<std::string> run(const Json& config) {
    const Json& model = member(json_, "model");
    check_bpe_model(model, tables_);
    const auto is_byte_level = [](const Json* step) {
      return member(*step, "type") == "ByteLevel";
    };
    const Json& pre_tokenizer = member(json_, "pre_tokenizer");
    marks_spaces_ =
        std::ranges::none_of(sequence_items(pre_tokenizer, "pretokenizers"), is_byte_level);
    const bool adds_space = read_spaces();
    const Json& type = member(config, "model_type");
    const bool is_gemma4 = marks_spaces_ && !adds_space && type.is_string() &&
                           type.get<std::string>().starts_with("gemma4");
    set("model", is_gemma4 ? "gemma4" : marks_spaces_ ? "llama" : "gpt2");
    set("pre", is_gemma4       ? "gemma4"
               : marks_spaces_ ? "default"
                               : gguf_pre_tokenizer_name(pre_tokenizer,
                                                         member(model, "ignore_merges") == true));
    if (marks_spaces_) {
      set("add_space_prefix", adds_space);
      rank_tokens();
    }
    list_tokens();
    add_special_ids(configs_, config, tokens_, read_surround(member(json_, "post_processor")),
                    metadata_, warnings_);
    add_chat_templates(folder_, configs_, metadata_);

    make_room_for_keys(metadata_, 3);
    set("tokens", std::move(tokens_));
    set("token_type", std::vector<int32_t>(types_.begin(), types_.end()));
    marks_spaces_ && !is_gemma4 ? set("scores", scores()) : set("merges", merges());
    return warnings_;
  }

 private:
  static constexpr uint32_t kNeverMerged = UINT32_MAX;

  void set(std::string_view name, Json value) { metadata_[ggml_key(name)] = std::move(value); }

  // Whether a space is put before a text. Refuses the steps that llama.cpp cannot take.
  bool read_spaces() {
    bool replaces = false;
    bool adds = false;
    for (const Json* step : sequence_items(member(json_, "normalizer"), "normalizers")) {
      const Json& type = member(*step, "type");
      if (type == "NFC") {
        set("normalizer.nfc", true);
      } else if (type == "NFKC") {
        warnings_.emplace_back("llama.cpp leaves out this tokenizer's NFKC normalizer");
      } else if (marks_spaces_ && type == "Prepend" && member(*step, "prepend") == kSpaceMark) {
        adds = true;
      } else if (marks_spaces_ && type == "Replace" && member(*step, "content") == kSpaceMark &&
                 member(member(*step, "pattern"), "String") == " ") {
        replaces = true;
      } else {
        fail("llama.cpp has no normalizer like {}", show_json(*step, 200));
      }
    }
    if (!marks_spaces_) return false;
    for (const Json* step : sequence_items(member(json_, "pre_tokenizer"), "pretokenizers")) {
      const Json& type = member(*step, "type");
      // Gemma splits at spaces when none is left.
      if (replaces && type == "Split" && member(member(*step, "pattern"), "String") == " ")
        continue;
      if (type != "Metaspace" || member(*step, "replacement") != kSpaceMark)
        fail("llama.cpp has no pre-tokenizer like {}", show_json(*step, 600));
      replaces = true;
      const Json& scheme = member(*step, "prepend_scheme");
      if (scheme == "never" || member(*step, "add_prefix_space") == false) continue;
      if (scheme == "first" && !adds) set(kPrependSchemeKey, "first");
      adds = true;
    }
    if (!replaces || member(member(json_, "model"), "byte_fallback") != true)
      fail("is neither byte-level nor like SentencePiece with byte fallback, as llama.cpp needs");
    return adds;
  }

  void rank_tokens() {
    ranks_.assign(rows_, kNeverMerged);
    std::string joined;
    for (uint32_t rank = 0; rank < tables_.merges.size() / 2; ++rank) {
      joined.assign(tables_.merges[2 * rank]).append(tables_.merges[2 * rank + 1]);
      const int32_t id = vocabulary_.find(joined);
      if (id != kNoToken && id < std::ssize(ranks_)) ranks_[id] = std::min(ranks_[id], rank);
    }
  }

  // tokenizer_config.json may have more than tokenizer.json.
  std::vector<AddedToken> all_added_tokens() const {
    std::vector<AddedToken> added = read_added_tokens(member(json_, "added_tokens"), vocabulary_);
    std::unordered_set<int32_t> taken;
    for (const AddedToken& token : added) taken.insert(token.id);
    for (const auto& item : member(configs_.tokenizer, "added_tokens_decoder").items()) {
      const Json& content = member(item.value(), "content");
      if (!is_number(item.key()) || item.key().size() > 8 || !content.is_string()) continue;
      const int32_t id = std::stoi(item.key());
      const std::string_view known = vocabulary_.token(id);
      if (taken.contains(id) || (!known.empty() && known != content.get<std::string>())) continue;
      added.push_back({.content = content.get<std::string>(),
                       .id = id,
                       .special = member(item.value(), "special") == true});
    }
    return added;
  }

  void list_tokens() {
    if (const size_t last = std::ranges::max(tables_.ids); last >= rows_) {
      fail("has ids up to {}, but the embedding has only {} rows", last, rows_);
    }
    tokens_ = Json::array_t(rows_, "");
    types_.assign(rows_, static_cast<uint8_t>(TokenType::Normal));
    const auto put = [&](int32_t id, std::string_view text, TokenType type) {
      tokens_[id].get_ref<std::string&>() = text;
      types_[id] = static_cast<uint8_t>(type);
    };
    for (size_t i = 0; i < tables_.ids.size(); ++i) {
      const bool is_byte = marks_spaces_ && is_byte_token(tables_.tokens[i]);
      put(tables_.ids[i], tables_.tokens[i], is_byte ? TokenType::Byte : TokenType::Normal);
    }
    std::vector<std::string> rowless;
    const TextPattern mark = TextPattern::literal(kSpaceMark);
    for (const AddedToken& token : all_added_tokens()) {
      const TokenType type = type_of_added(token);
      if (token.id >= std::ssize(types_)) {
        rowless.push_back(token.content);
      } else if (marks_spaces_ && is_byte_token(token.content)) {
        put(token.id, token.content, TokenType::Byte);
      } else if (!marks_spaces_ || type == TokenType::Control ||
                 !contains(token.content, kSpaceMark)) {
        put(token.id, token.content, type);
      } else if (ranks_[token.id] == kNeverMerged) {            // else it stays a normal token
        put(token.id, mark.replace(token.content, " "), type);  // llama.cpp prints it as it is
      }
    }
    if (!rowless.empty()) {
      warnings_.push_back(fmt::format("the embedding has no row for {}, which the GGUF file omits",
                                      list_some(rowless)));
    }
    const auto unknown = string_member(member(json_, "model"), "unk_token");
    if (const int32_t id = unknown ? vocabulary_.find(*unknown) : kNoToken;
        marks_spaces_ && id != kNoToken) {
      types_[id] = static_cast<uint8_t>(TokenType::Unknown);
      set("unknown_token_id", static_cast<uint32_t>(id));
    }
    // llama.cpp aborts if two tokens are alike, and reads each only up to a NUL.
    std::unordered_set<std::string_view> seen(rows_);
    for (size_t id = 0; id < rows_; ++id) {
      std::string& text = tokens_[id].get_ref<std::string&>();
      for (size_t tries = 0;
           text.empty() || text.find('\0') != std::string::npos || !seen.insert(text).second;
           ++tries) {
        put(id, fmt::format("[PAD{}{}]", id, std::string(tries, '_')), TokenType::Unused);
      }
    }
  }

  // llama.cpp joins the pair of neighbours that makes the token of the highest score.
  std::vector<float> scores() const {
    std::vector<float> scores;
    for (const uint32_t rank : ranks_)
      scores.push_back(-static_cast<float>(std::min<size_t>(rank, tables_.merges.size() / 2)));
    return scores;
  }

  Json merges() const {
    Json::array_t merges;
    merges.reserve(tables_.merges.size() / 2);
    for (size_t i = 0; i < tables_.merges.size(); i += 2) {
      std::string pair = fmt::format("{} {}", tables_.merges[i], tables_.merges[i + 1]);
      // No space is left in a text by the time of the merges.
      if (std::ranges::count(pair, ' ') == 1) merges.emplace_back(std::move(pair));
    }
    if (merges.empty()) fail("has no merges, which llama.cpp needs");
    return merges;
  }

  const fs::path& folder_;
  const TokenizerConfigs configs_;
  BpeTables tables_;
  const Json json_;
  const Vocabulary vocabulary_;
  size_t rows_;
  Json& metadata_;
  bool marks_spaces_ = false;    // as SentencePiece does; else it is byte-level
  std::vector<uint32_t> ranks_;  // of the first merge that makes each token
  Json tokens_;
  std::vector<uint8_t> types_;
  std::vector<std::string> warnings_;
};

std::vector<std::string> go_without_tokenizer(Json& metadata) {
  metadata[ggml_key("model")] = "none";
  return {"the model has no tokenizer, so the GGUF file takes token ids only, and no text"};
}

void refuse_other_tokenizer_files(const fs::path& folder) {
  for (const char* name : {"tokenizer.model", "spiece.model", "tiktoken.model", "tekken.json",
                           "vocab.json", "vocab.txt", "merges.txt", "tokenizer_config.json"}) {
    if (!fs::exists(folder / name)) continue;
    fail_file(folder / "tokenizer.json",
              "is missing, and a GGUF file's tokenizer is made from it, not from {}; load the "
              "tokenizer in transformers, and write it there with save_pretrained()",
              name);
  }
}

}  // namespace

std::vector<std::string> add_gguf_tokenizer(const fs::path& folder, const Json& config, size_t rows,
                                            Json& metadata) {
  const fs::path file = folder / "tokenizer.json";
  if (!fs::exists(file)) {
    refuse_other_tokenizer_files(folder);
    return go_without_tokenizer(metadata);
  }
  try {
    return TokenizerExport(folder, rows, metadata).run(config);
  } catch (const Error& error) {
    if (!error.file().empty()) throw;
    fail_file(file, "{}; use the model's own tokenizer if this is not it, or another --format",
              error.what());
  }
}

std::vector<std::string> copy_gguf_tokenizer(const fs::path& file, const Json& old, size_t rows,
                                             Json& metadata) {
  const Json& tokens = member(old, ggml_key("tokens"));
  if (tokens.is_null()) return go_without_tokenizer(metadata);
  if (tokens.size() != rows) {
    fail_file(file, "has {} tokens for an embedding of {} rows; download or make it again",
              tokens.size(), rows);
  }
  make_room_for_keys(metadata, old.size());
  for (const auto& [key, value] : old.get_ref<const Json::object_t&>()) {
    if (key.starts_with("tokenizer.")) metadata[key] = value;
  }
  return {};
}

}  // namespace bitpress
