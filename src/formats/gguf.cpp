// GGUF as a format. Its metadata is no manifest: source/gguf_source.cpp reads a file's model, and
// plan/plan_gguf.cpp writes one.

#include "formats/format.h"
#include "formats/runtimes.h"

namespace bitpress {
namespace {

class Gguf : public Format {
 public:
  Gguf()
      : Format({.name = "gguf",
                .writable = true,
                .scope = Scope::AllMatrices,
                .container = nullptr,
                .fuses_layers = false,
                .has_runtimes = false,
                .manifest_names_floats = false}) {}

  bool claims(const Json& /*manifest*/) const override { return false; }
  KeyGuide keys() const override { return {}; }
  Recipe read_recipe(const Json& /*manifest*/) const override { return {.format = this}; }
  std::vector<Layer> find_layers(const Json& /*manifest*/,
                                 const Stored& /*stored*/) const override {
    return {};
  }

  std::string scheme_fault(const Scheme& scheme) const override {
    return scheme.blocks != nullptr ? "" : "holds only llama.cpp's types, such as Q4_K_M";
  }
  const Layout* layout(const Scheme& /*scheme*/, bool /*any_asymmetric*/) const override {
    return block_layout();
  }
};

}  // namespace

const Format& gguf_format() {
  static const Gguf format;
  return format;
}

std::vector<RuntimeSupport> where_gguf_loads(const Json& metadata, size_t files) {
  const Json& architecture = member(metadata, "general.architecture");
  const Json& tokenizer = member(metadata, "tokenizer.ggml.model");
  const bool has_tokenizer = tokenizer.is_string() && tokenizer != "none";
  RuntimeSupport ollama{"Ollama", true, "", {}, kTested};
  if (!has_tokenizer) {
    ollama = {ollama.name, false, "the file has no tokenizer"};
  } else if (files > 1) {
    ollama = {
        ollama.name, false, "not checked in splits; -o NAME.gguf gives one file", {}, kNotChecked};
  } else if (architecture != "llama" || member(metadata, "llama.expert_count") > 0) {
    ollama = {ollama.name,
              false,
              "not checked, as a test has loaded only dense llama models",
              {},
              kNotChecked};
  }
  return {{"llama.cpp",
           true,
           !has_tokenizer ? "with token ids only, as it has no tokenizer"
           : files > 1    ? "given the first of its splits"
                          : "",
           {},
           kTested},
          ollama};
}

}  // namespace bitpress
