#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "families/family.h"

namespace bitpress {

// The tensors that a format compresses by default. The ends are the embeddings and the head.
enum class Scope { Linears, LinearsAndMtp, LinearsAndEnds, AllMatrices };

// What a tensor is for, judged from its name and shape.
struct Role {
  enum class Kind : uint8_t {
    // Matrices.
    Linear,
    FusedExperts,  // [experts, rows, columns]
    Embedding,
    Head,
    Router,
    AdaLn,
    SmallGate,  // in_proj_a and in_proj_b
    Probed,     // a runtime reads its weight, or builds it without quantization
    Outer,      // outside the numbered blocks, so possibly an embedding
    Parameter,  // no module's weight
    // Never compressed.
    Norm,
    Bias,
    Convolution,
    ActivationScale,
    Other,
  };
  enum class Tower : uint8_t { Text, Vision, Mtp };

  Kind kind = Kind::Other;
  Tower tower = Tower::Text;

  bool is_matrix() const { return kind < Kind::Norm; }
  bool is_usual_in(Scope scope) const;  // compressed by default
  bool is_linear_module() const;        // a runtime could load it compressed
  std::string_view name() const;
};

// `has_blocks`: some tensor of the model is in a numbered block.
Role role_of(const TensorSpec& tensor, const Family& family, bool has_blocks);
bool in_numbered_block(std::string_view name);

// Whether the module's name says that its weight is a matrix.
bool is_projection(const std::string& module);

// Whether a linear weight is stored [inputs, outputs].
bool is_conv1d(const std::string& module, const Family& family);

// "model.layers.3.mlp.experts" for any module of that layer's experts, else "".
std::string experts_of(const std::string& module);

// A name shared by the modules that runtimes fuse into one; empty if the module stands alone.
std::string fused_set_of(const std::string& module);

// What vLLM and SGLang call the fused module, if this is its first part.
std::vector<std::string> fused_names_of(const std::string& module);

// A regular expression for all modules of vision and audio towers, whatever comes before them.
std::string tower_pattern();

// How tensor parallelism splits a module.
enum class Split { Outputs, KeyValueHeads, Inputs, None };
Split split_of(const std::string& module);

// The layers that read a module's input and tell most about it: an attention's values, or an MLP's
// gates and its other layer. In a fused layer, gates come first and values last.
struct Readers {
  std::string gates, values;  // modules, which the model may lack; empty for other layers
};
Readers readers_beside(const std::string& module, const Family& family);

// The weight of the norm whose output the module reads, or "". `has` tells which tensors exist.
std::string norm_before(const std::string& module, const Family& family,
                        const std::function<bool(const std::string&)>& has);

}  // namespace bitpress
