#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "bitpress/summary.h"
#include "formats/slidesparse.h"
#include "plan/bit_counter.h"
#include "plan/calibration.h"
#include "source/source.h"
#include "source/tensor_view.h"

namespace bitpress {

// How one layer of the output is made.
struct Job {
  enum class Action : uint8_t {
    Copy,       // the stored bytes
    Decode,     // to plain numbers of the layer's dtype
    Quantize,   // to the layer's scheme
    Recode,     // the source's codes, in another layout
    Transfer,   // the source's stored rows, unchanged but for the layer's sparsity
    Ternarize,  // to -1, 0 and 1 with one scale
    Measure,    // a scale for activations, which calibration gives
    Omit,       // nothing is written
  };
  Action action = Action::Copy;
  Layer layer;
  TensorView source;
  Role role;
  std::string reason;  // why it is not compressed

  // Filled in by lay_out().
  std::vector<Field> fields;
  std::vector<ShardOffset> positions;
};

// Everything that a command will write, down to each offset. It is settled before any work.
struct Plan {
  const Source* source = nullptr;
  const Format* format = nullptr;  // null: a plain checkpoint
  std::string command;
  const Method* method = nullptr;  // null if nothing is rounded or pruned
  std::vector<Job> jobs;
  Json config;                            // the output's config.json; null if it has none
  std::map<std::string, Json> documents;  // its other new JSON files
  bool keeps_manifest = false;            // the source's still holds
  std::optional<SparseSettings> sparse;
  std::optional<Calibration> calibration;
  std::optional<BudgetFit> budget;
  std::vector<Fallback> fallbacks;
  std::vector<std::string> warnings;

  // Filled in by lay_out().
  std::vector<OutputFile> files;

  void count_fallback(const std::string& what, uint64_t count = 1);
  void warn_of_ignored_keys(const std::vector<std::string>& keys);
  std::string method_name() const { return std::string(method ? method->name : ""); }
  BitCounter count_bits() const;
  uint64_t output_bytes() const;  // once it is laid out
};

// A plan without jobs, whose config is the source's without its manifest.
Plan start_plan(const Source& source, std::string command);

// Leaves a weight in float: copied, or decoded if the source has it quantized.
Job keep_in_float(const Weight& weight, std::string reason);

// Gives each layer that has a scheme the layout of the plan's format, and adds its manifests.
// `contents` brings what the plan does not know: the carried fields, and a recipe's preferences.
void describe(Plan& plan, Contents contents);

// Shares the jobs out to shards, and lists every file. A report records the two names.
void lay_out(Plan& plan, uint64_t max_shard_size, const std::string& input,
             const std::string& output);

}  // namespace bitpress
