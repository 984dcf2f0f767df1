#pragma once

#include <memory>
#include <string>

#include "decoder/config.h"
#include "decoder/pass.h"

namespace bitpress {

// A family's forward pass: an embedding, blocks, a norm and a head. Only the blocks need code.
class Architecture {
 public:
  virtual ~Architecture() = default;
  virtual Var block(Pass& pass, size_t index, const Var& x) const = 0;

  size_t blocks = 0;
  size_t hidden = 0;
  size_t longest_context = 0;
  NormStyle norm;
  float embedding_scale = 1;

  // Modules, under the prefix that the embedding has.
  std::string embedding = "embed_tokens";
  std::string position_embedding;  // if any
  std::string block_list = "layers";
  std::string final_norm = "norm";
};

// Each reads its options from the language model's config, and refuses values that it cannot run.
std::unique_ptr<Architecture> make_llama(Config& config, std::string_view model_type);
std::unique_ptr<Architecture> make_qwen3(Config& config, std::string_view model_type);
std::unique_ptr<Architecture> make_qwen3_5(Config& config, std::string_view model_type);
std::unique_ptr<Architecture> make_gemma3(Config& config, std::string_view model_type);
std::unique_ptr<Architecture> make_gpt2(Config& config, std::string_view model_type);

}  // namespace bitpress
