#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "codecs/codec.h"
#include "formats/recipe.h"

namespace bitpress {

// The settings of a run that needs data.
struct Calibration {
  std::filesystem::path text;  // empty: the model writes its own
  bool is_builtin = false;     // `text` only names the program's own text
  std::optional<int> samples;
  size_t usual_tokens = 0;  // if not 0, what the default of `samples` comes to
  std::optional<int> context;
  std::optional<int> batch;  // these two are set for a method that follows a gradient
  std::optional<int> iters;
  std::optional<double> lr;
  std::optional<double> range_lr;
  uint64_t seed = 0;
  bool on_gpu = false;
  // The windows of `text`, once a CalibrationSet has read them. Copies share them: a pipe gives its
  // text once.
  std::shared_ptr<std::vector<int32_t>> ids = std::make_shared<std::vector<int32_t>>();

  std::string text_name() const;  // for messages
  // The ids as bytes. A fingerprint takes these, as they are all that the work sees of the file.
  std::string_view id_bytes() const;
  // Those that are set, under the names that AutoRound's manifest gives them.
  Json to_json() const;
};

class Block;
class CalibrationSet;
class FinalStage;
class Model;
class Source;
class SparseRow;
struct Job;
struct Layer;

// What the work on a block holds at once, at the least.
struct Footprint {
  size_t tokens = 1;
  size_t weight_copies = 1;
  size_t widest_copies = 3;  // of the widest layer's outputs
  size_t hessians = 0;       // of the widest layer's inputs
};

using BlockJobs = std::map<std::string, const Job*>;  // by module name within a block

// A way to choose codes, or weights to prune. It knows no format and no file. methods/table.cpp
// lists them all.
struct Method {
  enum class Needs : uint8_t { Nothing, Importance, Hessians, BlockGradients, ModelGradients };

  std::string_view command, name;
  Needs needs = Needs::Nothing;
  Rounding rounding = Rounding::Unstated;                // what manifests say of it
  std::string (*scheme_fault)(const Scheme&) = nullptr;  // a usage error's text, or empty

  // Without data, on rows as they stream by.
  Effort effort = Effort::Plain;
  std::vector<float> (*importance)(const Source&, const Layer&) = nullptr;  // may give none
  void (*prune)(SparseRow& row, uint64_t seed) = nullptr;                   // null: by magnitude

  // With data. `fit` gives the block's targets their codes or pruned weights.
  const Method* stand_in = nullptr;  // for the layers that data does not reach
  void (*fit)(Block&, const Calibration&) = nullptr;
  std::unique_ptr<FinalStage> (*final_stage)(const Model&, const std::vector<BlockJobs>&,
                                             const CalibrationSet&) = nullptr;  // may give none
  Footprint footprint;
  // Only the source is run, and gives each target its inputs' energies. A little text will do, so
  // the default is the built-in one.
  bool runs_once = false;

  // The defaults of --iters and --batch, or 0 if it does not take them.
  int iters = 0;
  int batch = 0;
  bool takes_lr = false;

  bool needs_data() const { return needs != Needs::Nothing; }
  const Method& without_data() const { return stand_in != nullptr ? *stand_in : *this; }
};

}  // namespace bitpress
