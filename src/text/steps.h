#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/text_pattern.h"

// The steps around the BPE model. Each does what its namesake in `tokenizers` does.
namespace bitpress {

using NormalizeStep = std::function<std::string(std::string_view)>;
using PreTokenizeStep = std::function<bool(Fragment, const FragmentSink&)>;
using DecodeStep = std::function<void(std::vector<std::string>& tokens)>;

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

enum class PrependScheme : uint8_t { Always, First, Never };

PreTokenizeStep split_step(TextPattern pattern, SplitBehavior behavior, bool invert = false);
PreTokenizeStep byte_level_step(bool add_prefix_space, bool use_regex);
PreTokenizeStep metaspace_step(std::string replacement, PrependScheme scheme, bool split);

void decode_byte_level(std::vector<std::string>& tokens);
void decode_byte_fallback(std::vector<std::string>& tokens);
void fuse_tokens(std::vector<std::string>& tokens);
DecodeStep decode_replace_step(TextPattern pattern, std::string content);
DecodeStep decode_metaspace_step(std::string replacement, PrependScheme scheme);
DecodeStep decode_strip_step(std::string content, int64_t start, int64_t stop);

}  // namespace bitpress
