#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/file.h"
#include "plan/plan.h"

// llama.cpp's file of importance. For a matrix NAME of K columns, stacked from E experts or 1:
//
//   NAME.in_sum2   F32 [E, K]   each input's square, summed over the tokens
//   NAME.counts    F32 [E, 1]   those tokens

namespace bitpress {

constexpr std::string_view kImatrixSums = ".in_sum2";
constexpr std::string_view kImatrixCounts = ".counts";

// The layers of one matrix, in the order of its rows of sums.
struct ImatrixEntry {
  std::string name;
  std::vector<Layer> layers;
};

// Those that an imatrix of this model can have. The head comes last, even if it is the embedding.
std::vector<ImatrixEntry> imatrix_entries(const Source& source);

// An imatrix in GGUF or in the older form, held against a model. It reads rows on demand.
class Imatrix {
 public:
  Imatrix(const std::filesystem::path& path, const Source& source);

  const File& file() const { return file_; }
  bool covers(const std::string& layer) const { return rows_.contains(layer); }
  // Of each of the model's columns, about 1. Empty if no token reached the layer.
  std::vector<float> importance(const std::string& layer) const;

 private:
  struct Row {
    uint64_t offset;
    size_t cols;
    std::shared_ptr<const StoredOrder> order;
  };

  File file_;
  std::unordered_map<std::string, Row> rows_;  // by layer name
};

// Gives the plan the file's importance, and counts the layers that it lacks.
void use_imatrix(const std::filesystem::path& path, Plan& plan);

}  // namespace bitpress
