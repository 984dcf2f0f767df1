#include "plan/embedding.h"

#include <algorithm>

#include "base/error.h"
#include "formats/packed_embedding.h"

namespace bitpress {

bool is_packable_embedding(const Choice& choice, const Format& format, const Source& source) {
  return &format == &compressed_tensors_format() && choice.role.kind == Role::Kind::Embedding &&
         choice.view.weight == source.token_embedding();
}

void check_packed_embedding(const Request& request, const std::vector<Choice>& choices,
                            const Source& source) {
  const auto embedding = std::ranges::find_if(choices, [&](const Choice& choice) {
    return choice.layer.scheme && is_packable_embedding(choice, *request.format, source);
  });
  if (embedding == choices.end()) return;
  const Layer& layer = embedding->layer;
  const auto refuse = [&](const std::string& cause) {
    fail_tensor({}, layer.name, "is an embedding, which {}", cause);
  };
  if (!takes_packed_embedding(source.family())) {
    refuse(fmt::format(
        "vLLM is known to load packed only in {} models; leave it out, or use --format gguf",
        types_with_packed_embeddings()));
  }
  if (request.budget) refuse("a budget cannot choose a scheme for; leave it out, or name --bits");
  if (!suits_an_embedding(*layer.scheme)) {
    refuse(fmt::format(
        "vLLM loads only as symmetric integers of 2, 4 or 8 bits, and not as {}; leave it out{}",
        scheme_name(*layer.scheme),
        has_free_scales(*layer.scheme)
            ? fmt::format(R"(, or add --layer-config '{{"{}": {{"bits": 4, "sym": true}}}}')",
                          layer.module())
            : ""));
  }
  const auto is_packed_head = [](const Choice& choice) {
    return choice.role.kind == Role::Kind::Head && choice.layer.scheme;
  };
  if (source.tied_embedding() != nullptr && std::ranges::none_of(choices, is_packed_head))
    refuse("a tied head cannot share once it is packed; add --include lm_head, which unties them");
}

}  // namespace bitpress
