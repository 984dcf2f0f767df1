#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "families/decoder_options.h"

namespace bitpress {

// What mlx-lm's model of a type needs, read from its `ModelArgs` and `sanitize`. Lists have spaces
// between their items. mlx_table.cpp declares them.
struct MlxArchitecture {
  std::string_view types;

  // Keys that config.json must state for it, besides the usual ones: "key" for the value that
  // follows from the model's options, or "key=value".
  std::string_view keys;
  std::string_view ignores;  // options that it does not heed

  std::string_view prefix = "model.";  // of the decoder's tensors; the head lies beside it
  std::string_view saved_prefix;       // transformers', if that differs
  std::string_view text_types;         // of a model with a tower, if not any will do

  enum class Head { Either, Tied, Own } head = Head::Either;
  std::string_view stack = "switch_mlp";  // takes the place of "experts.N"
  std::string_view renames;               // as Loading's, to its names
  std::string_view lacks;                 // parts of the names of tensors that it has no place for

  bool adds_one = false;       // to the norms' gains, and has a convolution as [C, taps, 1]
  bool splits_latent = false;  // its loader makes embed_q and unembed_out of kv_b_proj
  bool is_unwrapped = false;   // it knows the type only without "_text"
  bool takes_one_expert = false;
};

const MlxArchitecture* mlx_architecture_for(std::string_view model_type);  // or null

// Why mlx-lm cannot take a model of this family, which has no architecture or the wrong decoder
// for it. Empty if it can.
std::string mlx_refusal(const Family& family);

// Whether a norm's gains are stored with one added, where the architecture does that.
bool is_offset_in_mlx(std::string_view name);

bool is_split_by_mlx(const MlxArchitecture& architecture, std::string_view name);

// The config with all that mlx-lm needs spelled out. It reads the keys of transformers 4, with
// defaults of its own, so it would run a newer config's model with another rope, or not at all.
// An Error if it cannot run the model's blocks or its experts at all.
Json config_for_mlx(const MlxArchitecture& architecture, const Family& family, Json config,
                    const std::filesystem::path& file, size_t vocabulary, bool is_tied);

// The options of the model that mlx-lm does not heed.
std::vector<std::string> ignored_by_mlx(const MlxArchitecture& architecture,
                                        const DecoderOptions& decoder);

}  // namespace bitpress
