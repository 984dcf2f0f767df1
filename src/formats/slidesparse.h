#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/format.h"

// SlideSparse's two manifests. They lie on top of a checkpoint's own format, plain or 8-bit.

namespace bitpress {

constexpr std::string_view kSparseConfigFile = "slidesparse_config.json";
constexpr std::string_view kSparseReportFile = "conversion_report.json";

// What `sparsify` was asked to do.
struct SparseSettings {
  size_t run = 8;
  std::string mode = "magnitude";
  bool skip_prune = false;
  bool skip_slide = false;
  bool compress = false;
  bool bitnet = false;
  uint64_t seed = 0;
  std::string scheme;                            // to quantize to first
  std::optional<std::vector<std::string>> keys;  // a report's processed tensors
  std::vector<std::string> ignored_keys;

  Sparsity sparsity() const;
};

// What users call a checkpoint of this format (null if plain), with or without rearranged layers.
inline std::string name_of_format(const Format* format, bool rearranged) {
  if (rearranged) return "slidesparse";
  return format != nullptr ? format->name() : "plain";
}

bool is_sparse_manifest(const Json& manifest);
SparseSettings read_sparse_settings(const Json& manifest);  // from either file

// Gives the layers that the checkpoint's report lists their sparsity and their dense shapes, adding
// those that `layers`, the quantized ones, lacks.
void find_sparse_layers(const Stored& stored, std::vector<Layer>& layers);

// One output shard, for the report.
struct SparseShard {
  std::string file;
  std::vector<const Layer*> layers;
  std::vector<std::string> skipped;
};

Json sparse_config(const SparseSettings& settings);
// The file's text, which ends with `elapsed_time`. Only for layers whose patterns are measured as
// they are written: a run that finds a fault does not finish.
std::string sparse_report(const SparseSettings& settings, const std::string& input,
                          const std::string& output, const std::vector<SparseShard>& shards,
                          const std::string& elapsed_time);

}  // namespace bitpress
