#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "families/gguf_architecture.h"
#include "formats/layout.h"

namespace bitpress {

// Some of a weight's rows, or of a bias's values, and where in a GGUF file they lie.
struct GgufRun {
  std::string tensor;
  size_t first = 0;   // within the tensor, or within one expert's share of it
  size_t rows = 0;    // 0: all
  size_t across = 0;  // if not 0, the run is stored transposed, as this many rows
};

// Where one of a model's weights lies in a GGUF file; for experts, the same weight of each.
struct GgufName {
  enum class Kind : uint8_t { F32, Float, Matrix };  // only a Matrix is quantized
  using Form = std::vector<GgufRun>;

  std::string weight;       // with "{}" for an expert's number
  std::vector<Form> forms;  // the first is written; other tools write the others
  Kind kind = Kind::F32;
  bool is_optional = false;
  size_t experts = 0;
  std::optional<size_t> unit_side;  // where the weight has a side of 1 that the tensor lacks
  std::shared_ptr<const StoredOrder> order;
  ValueChange change = ValueChange::None;

  const std::string& tensor() const { return forms[0][0].tensor; }
  std::string weight_of(size_t expert) const;
  // Gives the layer the order and the change. False if the order is for another shape.
  bool mark(Layer& layer) const;
};

// What differs between checkpoints of one family.
struct ModelNames {
  std::string prefix;  // of the decoder's modules
  std::string head = "lm_head";
  std::function<MixtureNames(const std::string& block)> mixture_of;
};

// In the order of a file's tensors.
std::vector<GgufName> gguf_names(const GgufArchitecture& architecture, const GgufModel& model,
                                 const DecoderOptions& decoder, const ModelNames& names);

}  // namespace bitpress
