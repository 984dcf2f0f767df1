#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/manifest.h"

// SlideSparse's two manifests. They lie on top of a checkpoint's own format, plain or 8-bit.

namespace bitpress {

constexpr std::string_view kSparseConfigFile = "slidesparse_config.json";
constexpr std::string_view kSparseReportFile = "conversion_report.json";

// What `sparsify` was asked to do.
struct SparseSettings {
  size_t run = 8;
  std::string mode;  // the method's name; empty: the default
  bool skip_prune = false;
  bool skip_slide = false;
  bool compress = false;
  bool bitnet = false;
  uint64_t seed = 0;
  bool records_seed = false;
  std::string scheme;                            // to quantize to first
  std::optional<std::vector<std::string>> keys;  // a report's processed tensors
  std::vector<std::string> ignored_keys;

  Sparsity sparsity() const;
};

// What users call a checkpoint of this format (null if plain), with or without rearranged layers.
inline std::string name_of_format(const Format* format, bool rearranged) {
  if (rearranged) return slidesparse_format().name();
  return format != nullptr ? format->name() : "plain";
}

bool is_sparse_manifest(const Json& manifest);
SparseSettings read_sparse_settings(const Json& manifest);  // from either file

// The checkpoint's report. It has no format if the checkpoint is not sparse.
Manifest find_sparse_manifest(const Location& location);

// One output shard, for the report.
struct SparseShard {
  std::string file;
  std::vector<const Layer*> layers;
  std::vector<std::string> skipped;
};

// The two files. Only for layers whose patterns are measured as they are written: a run that finds
// a fault does not finish.
std::vector<OutputFile> sparse_manifests(const SparseSettings& settings, const std::string& input,
                                         const std::string& output,
                                         const std::vector<SparseShard>& shards);

}  // namespace bitpress
