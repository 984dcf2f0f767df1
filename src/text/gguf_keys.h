#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/tokenizer_spec.h"

// What the files that write and read GGUF's tokenizer keys share.
namespace bitpress {

enum class TokenType : uint8_t { Normal = 1, Unknown, Control, UserDefined, Unused, Byte };

constexpr const char* kSpaceMark = "\u2581";  // SentencePiece's spelling of a space

// Builds after 9222 read it: a space goes before the text only, not after each special token too.
constexpr const char* kPrependSchemeKey = "metaspace_prepend_scheme";

inline std::string ggml_key(std::string_view name) { return "tokenizer.ggml." + std::string(name); }

// A token's role as tokenizer_config.json and as GGUF name it.
constexpr std::pair<const char*, const char*> kTokenRoles[] = {
    {"bos", "bos"}, {"eos", "eos"}, {"unk", "unknown"}, {"pad", "padding"}};

// The files beside tokenizer.json, null where absent.
struct TokenizerConfigs {
  explicit TokenizerConfigs(const std::filesystem::path& folder);

  Json tokenizer, special_tokens, generation;
};

// Adds the special ids, and whether they go around a text. `tokens` is the list that is written.
void add_special_ids(const TokenizerConfigs& configs, const Json& config, const Json& tokens,
                     const Surround& surround, Json& metadata, std::vector<std::string>& warnings);
void add_chat_templates(const std::filesystem::path& folder, const TokenizerConfigs& configs,
                        Json& metadata);

}  // namespace bitpress
