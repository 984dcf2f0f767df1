#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "families/mlx_architecture.h"
#include "source/tensor_view.h"

namespace bitpress {

// Where any source's weights lie in an MLX folder.
class MlxNames {
 public:
  struct Place {
    std::string tensor;
    std::optional<size_t> expert;  // among those that the tensor stacks

    bool operator<(const Place& other) const {
      return std::tie(tensor, expert) < std::tie(other.tensor, other.expert);
    }
  };

  MlxNames(const Source& source, const MlxArchitecture& architecture);

  // Why the folder has no tensor for a weight; empty if it has one.
  std::string_view why_left_out(const Weight& weight) const;
  // Of one of as_modules().
  Place place_of(const std::string& name) const;

  static constexpr std::string_view kUnused = "not used by the model";

 private:
  const MlxArchitecture& architecture_;
  DecoderOptions decoder_;
  std::string prefix_;  // of the source's decoder
};

// What mlx-lm calls the head.
std::string mlx_head_module(const MlxArchitecture& architecture);

// Each module of an MLX folder, with the source's numbers for it. They are paired by the folder's
// names, as the source may have a tower or another prefix. An Error unless the two have the same
// modules.
std::vector<std::pair<Matrix, TensorView>> pair_with_mlx(const Source& model, const Source& source);

}  // namespace bitpress
