#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "families/decoder_options.h"

// Models as llama.cpp build 9222 knows them. See docs/gguf-families.md.

namespace bitpress {

struct GgufArchitecture {
  enum class Head { Either, Tied, Own };

  std::string_view name;         // under general.architecture
  std::string_view types;        // that are written as it; a file is read as the first
  std::string_view model_class;  // of that type, in transformers
  // Of several entries with one name, a file is the first whose `sign` it has: a block's tensor, or
  // a key. The last has none.
  std::string_view sign;

  // The keys that llama.cpp heeds besides the usual ones, with its defaults, in the notation of
  // config.h. What it takes for granted is declared as fixed.
  std::vector<std::string_view> keys;
  bool turns_neighbours = false;  // its rope pairs channels 2j and 2j + 1, unless it has sections
  Head head = Head::Either;
  std::string_view biases = "attn_q attn_k attn_v attn_qkv";  // the layers that may have one
  bool needs_biases = false;
  std::string_view mlp_norm = "ffn_norm";
  MixtureNames mixture{.choice_bias = "mlp.gate.e_score_correction_bias"};  // as they are read

  std::string_view type() const { return types.substr(0, types.find(' ')); }
};

// What a GGUF file says of its model.
struct GgufModel {  // NOLINT(bugprone-exception-escape): only from within Json's destructor
  std::string architecture;
  Json keys;  // the architecture's, without its name before them
  std::set<std::string> tensors;
  std::map<std::string, std::vector<float>> rope_tables;  // by their tensors' names
  size_t vocabulary = 0;
};

constexpr const char* kRopeFactors = "rope_freqs.weight";  // by which the frequencies are divided
constexpr const char* kShortRopeFactors = "rope_factors_short.weight";
constexpr const char* kLongRopeFactors = "rope_factors_long.weight";
constexpr const char* kRopeSections = "rope.dimension_sections";

// These two give null if there is none.
const GgufArchitecture* gguf_architecture_for(std::string_view text_type);
const GgufArchitecture* gguf_architecture_of(const GgufModel& model);

// `keys`, as far as llama.cpp heeds them.
Config gguf_keys(const GgufArchitecture& architecture, const Json& keys,
                 const std::filesystem::path& file);

// Fills in `keys` and `rope_tables`. `config` is the whole of config.json.
void describe_decoder(const GgufArchitecture& architecture, const DecoderOptions& decoder,
                      const Json& config, GgufModel& model);

// The config.json of the model that llama.cpp runs. An Error if keys are missing or ill-typed.
Json config_of_gguf(const GgufArchitecture& architecture, const GgufModel& model,
                    const std::filesystem::path& file);

// How llama.cpp would run `model` otherwise than `decoder` says; empty if it would not.
std::string gguf_difference(const DecoderOptions& decoder, const GgufModel& model,
                            const std::filesystem::path& file);

}  // namespace bitpress
