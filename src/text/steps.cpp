#include "text/steps.h"

#include <array>
#include <charconv>
#include <optional>
#include <utility>

#include "text/unicode.h"

namespace bitpress {
namespace {

// GPT-2 spells a printable byte as its Latin-1 character, and the 68 others from U+0100 on.
struct ByteAlphabet {
  std::array<int32_t, 256> points{};
  std::array<int32_t, 256 + 68> bytes{};  // negative for a character that spells no byte

  constexpr ByteAlphabet() {
    bytes.fill(-1);
    for (int32_t byte = 0, next = 256; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      points[byte] = printable ? byte : next++;
      bytes[points[byte]] = byte;
    }
  }
};
constexpr ByteAlphabet kAlphabet;

std::string spell_bytes(std::string_view bytes) {
  std::string spelled;
  for (const uint8_t byte : bytes) append_character(spelled, kAlphabet.points[byte]);
  return spelled;
}

std::optional<std::string> spelled_bytes(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const auto [point, size] = first_character(token);
    if (point < 0 || point >= std::ssize(kAlphabet.bytes) || kAlphabet.bytes[point] < 0) {
      return std::nullopt;
    }
    bytes += static_cast<char>(kAlphabet.bytes[point]);
    token.remove_prefix(size);
  }
  return bytes;
}

}  // namespace

PreTokenizeStep split_step(TextPattern pattern, SplitBehavior behavior, bool invert) {
  return [=, pattern = std::move(pattern)](Fragment fragment, const FragmentSink& sink) {
    return pattern.split(fragment, behavior, invert, sink);
  };
}

PreTokenizeStep byte_level_step(bool add_prefix_space, bool use_regex) {
  return [=, words = TextPattern::regex(kGpt2Words)](Fragment fragment, const FragmentSink& sink) {
    std::string spaced;
    if (add_prefix_space && !fragment.text.starts_with(' ')) {
      fragment.text = spaced.append(" ").append(fragment.text);
    }
    const auto spell = [&](Fragment word) { return sink({spell_bytes(word.text), word.first}); };
    return use_regex ? words.split(fragment, SplitBehavior::Isolated, false, spell)
                     : spell(fragment);
  };
}

PreTokenizeStep metaspace_step(std::string replacement, PrependScheme scheme, bool split) {
  const TextPattern space = TextPattern::literal(" ");
  const TextPattern mark = TextPattern::literal(replacement);
  return [=, replacement = std::move(replacement)](Fragment fragment, const FragmentSink& sink) {
    std::string text = space.replace(fragment.text, replacement);
    const bool prepend =
        scheme == PrependScheme::Always || (scheme == PrependScheme::First && fragment.first);
    if (prepend && !text.starts_with(replacement)) text.insert(0, replacement);
    fragment.text = text;
    return split ? mark.split(fragment, SplitBehavior::MergedWithNext, false, sink)
                 : sink(fragment);
  };
}

void decode_byte_level(std::vector<std::string>& tokens) {
  for (std::string& token : tokens) token = spelled_bytes(token).value_or(token);
  fuse_tokens(tokens);
}

void decode_byte_fallback(std::vector<std::string>& tokens) {
  for (std::string& token : tokens) {
    if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) continue;
    uint8_t byte = 0;
    if (std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) {
      token.assign(1, static_cast<char>(byte));
    }
  }
}

void fuse_tokens(std::vector<std::string>& tokens) {
  std::string text;
  for (const std::string& token : tokens) text += token;
  tokens.clear();
  tokens.push_back(std::move(text));
}

DecodeStep decode_replace_step(TextPattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](auto& tokens) {
    for (std::string& token : tokens) token = pattern.replace(token, content);
  };
}

DecodeStep decode_metaspace_step(std::string replacement, PrependScheme scheme) {
  return [=, mark = TextPattern::literal(std::move(replacement))](auto& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      tokens[i] = mark.replace(tokens[i], i == 0 && scheme != PrependScheme::Never ? "" : " ");
    }
  };
}

DecodeStep decode_strip_step(std::string content, int64_t start, int64_t stop) {
  return [=, content = std::move(content)](auto& tokens) {
    for (std::string& token : tokens) {
      for (int64_t i = 0; i < start && token.starts_with(content); ++i) {
        token.erase(0, content.size());
      }
      for (int64_t i = 0; i < stop && token.ends_with(content); ++i) {
        token.resize(token.size() - content.size());
      }
    }
  };
}

}  // namespace bitpress
