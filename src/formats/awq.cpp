// AWQ checkpoints with the usual GEMM packing, as AutoRound and AutoAWQ write them. Only read.

#include "base/error.h"
#include "base/strings.h"
#include "formats/gptq_layout.h"

namespace bitpress {
namespace {

class Awq : public Format {
 public:
  Awq() : Format({.name = "awq"}) {}

  bool claims(const Json& manifest) const override {
    return member(manifest, "quant_method") == "awq";
  }

  KeyGuide keys() const override { return {"quant_method bits group_size version zero_point"}; }

  Recipe read_recipe(const Json& manifest) const override {
    return {.format = this,
            .scheme = with_sizes({.bits = 4, .group_size = 128, .symmetric = false}, manifest)};
  }

  std::vector<Layer> find_layers(const Json& manifest, const Stored& stored) const override {
    const std::string version = lower(string_member(manifest, "version").value_or("gemm"));
    if (version != "gemm") {
      fail("the AWQ packing \"{}\" is not supported; start from the float checkpoint", version);
    }
    return find_gptq_layers(stored, read_recipe(manifest), Zeros::True, true);
  }

  Support in_transformers(const Layer& /*layer*/) const override {
    return {Support::Level::Yes, "needs a package with AWQ kernels"};
  }
  Support in_vllm(const Layer& /*layer*/) const override { return {}; }
};

}  // namespace

const Format& awq_format() {
  static const Awq format;
  return format;
}

}  // namespace bitpress
