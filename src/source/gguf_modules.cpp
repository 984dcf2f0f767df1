#include "source/gguf_modules.h"

#include <charconv>
#include <unordered_map>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress {
namespace {

using Modules = std::unordered_map<std::string, Matrix>;

Modules text_modules(const Source& source) {
  Modules modules;
  for (const Weight& weight : source.weights()) {
    if (weight.role.tower != Role::Tower::Text) continue;
    std::vector<Matrix> matrices = as_modules(weight, source);
    if (matrices.empty()) matrices.push_back(as_tensor(weight));
    for (Matrix& matrix : matrices) {
      std::string name = matrix.layer.name;
      modules.emplace(std::move(name), std::move(matrix));
    }
  }
  return modules;
}

bool is_copy_of_embedding(const Weight& head, const Weight& embedding) {
  return head.is_as_stored() && embedding.is_as_stored() &&
         same_bytes(*head.stored[0], *embedding.stored[0]);
}

// Why a file has no tensor for the weight. An Error if the decoder needs it.
GgufModules::LeftOut leave_out(const Weight& weight, const DecoderOptions& decoder,
                               const ModelNames& names, std::string_view architecture) {
  const std::string& name = weight.name;
  const std::string blocks = names.prefix + decoder.blocks + ".";
  size_t block = 0;
  if (name.starts_with(blocks))
    std::from_chars(name.data() + blocks.size(), name.data() + name.size(), block);
  if (weight.role.tower == Role::Tower::Mtp || block >= decoder.layers.size())
    return {&weight, "MTP"};
  if (weight.role.tower == Role::Tower::Vision) return {&weight, "vision or audio"};
  if (!name.starts_with(blocks) && !name.starts_with(names.head + "."))
    return {&weight, "outside the language model"};
  const bool shares_keys =
      decoder.layers[block].attention.sharing == AttentionOptions::Sharing::Reuses;
  if (weight.role.kind == Role::Kind::ActivationScale || name.ends_with(".inv_freq") ||
      name.ends_with(".attn.bias") || name.ends_with(".masked_bias") ||
      (shares_keys && (contains(name, "self_attn.k_") || contains(name, "self_attn.v_"))))
    return {&weight, "not used by the model", true};
  fail_tensor(weight.path(), name,
              "has no place in llama.cpp's {} architecture, and the model would run differently "
              "without it; use another --format",
              architecture);
}

}  // namespace

GgufModules::GgufModules(const Source& source, const GgufArchitecture& architecture,
                         const GgufModel& model, const DecoderOptions& decoder) {
  const fs::path folder = source.checkpoint().location().folder();
  const Weight* embedding = source.token_embedding();
  if (embedding == nullptr) {
    fail_tensor(folder, decoder.embedding + ".weight",
                "is missing; check that config.json belongs to these weights");
  }
  Modules modules = text_modules(source);
  const Weight* head = source.head();
  const ModelNames own{
      embedding->name.substr(0, embedding->name.rfind(decoder.embedding)),
      head != nullptr ? head->module() : "lm_head", [&](const std::string& block) {
        return find_mixture_names([&](const auto& name) { return modules.contains(block + name); });
      }};
  names = gguf_names(architecture, model, decoder, own);

  const bool is_tied = source.tied_embedding() != nullptr;
  using enum GgufArchitecture::Head;
  if (head == nullptr && !is_tied) {
    fail_tensor(folder, "lm_head.weight",
                "is missing, so the model predicts no tokens; name a language model");
  }
  if (head == nullptr && architecture.head == Own) {
    Matrix copy = as_tensor(*embedding);
    copy.layer.name = "lm_head.weight";
    modules.emplace("lm_head.weight", std::move(copy));
  } else if (head != nullptr &&
             (architecture.head == Tied || (is_tied && architecture.head != Own)) &&
             is_copy_of_embedding(*head, *embedding)) {
    modules.erase(head->name);
    left_out.push_back({head, "copy of the tied embedding", true});
  }

  for (const GgufName& name : names) {
    for (size_t expert = 0; expert < std::max<size_t>(name.experts, 1); ++expert) {
      auto found = modules.extract(name.weight_of(expert));
      if (!found && name.is_optional && expert == 0) break;
      if (!found) {
        fail_tensor(folder, name.weight_of(expert),
                    "is missing, and llama.cpp's {} architecture needs it; check that config.json "
                    "belongs to these weights, or use another --format",
                    architecture.name);
      }
      Matrix& matrix = found.mapped();
      const Weight& weight = *matrix.view.weight;
      if (!is_float(matrix.layer.dtype) || matrix.layer.rows == 0 || !name.mark(matrix.layer) ||
          (expert > 0 && matrix.layer.shape != placed.back().matrix.layer.shape)) {
        fail_tensor(weight.path(), weight.name,
                    "is {} {}, which does not fit the model; check that config.json belongs to "
                    "these weights",
                    dtype_name(weight.dtype), format_shape(weight.shape));
      }
      const Role role = name.tensor() == "output.weight" ? Role{Role::Kind::Head} : weight.role;
      placed.push_back({std::move(matrix), &name, expert, role});
    }
  }

  std::set<const Weight*> unplaced;
  for (const auto& entry : modules) unplaced.insert(entry.second.view.weight);
  for (const Weight& weight : source.weights()) {
    if (weight.role.tower != Role::Tower::Text || unplaced.contains(&weight))
      left_out.push_back(leave_out(weight, decoder, own, architecture.name));
  }
}

}  // namespace bitpress
