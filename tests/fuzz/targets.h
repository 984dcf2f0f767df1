#pragma once

#include <string_view>

namespace bitpress::fuzz {

// Each has its first inputs in seeds/, in a folder of its name.
constexpr std::string_view kTargets[] = {"safetensors", "gguf", "recipe", "tokenizer", "text"};

// Gives the bytes to a parser, and tells whether it took them. Only a bitpress::Error is caught.
bool parse(std::string_view target, std::string_view bytes);

}  // namespace bitpress::fuzz
