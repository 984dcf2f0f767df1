#pragma once

#include <span>

#include "base/forecast.h"
#include "budget/plan_budget.h"
#include "engine/model.h"
#include "plan/method.h"

namespace bitpress {

// Each command's default comes first.
std::span<const Method* const> all_methods();

// Null if there is none. An empty command stands for any, and an empty name for the default.
const Method* find_method(std::string_view command, std::string_view name);

extern const Method kRtn, kSearch, kFast, kGptq, kSignRound, kBestRounding;
extern const Method kFastFromFile;  // with an imatrix in place of a pass over text
extern const Method kMagnitude, kRandom, kWanda, kSparseGpt, kBestPruning;

// What `best` and the budgets build on: GPTQ on the source's inputs alone, and SparseGPT that also
// makes up for the earlier layers' errors.
void uncorrected_gptq(Block& block);
void corrected_sparsegpt(Block& block);
RowsFit gptq_of_head(Device& device, const Job& job, InputStatistics& statistics);

// Tunes the scales of all blocks together, on the KL from the source's predictions. Each step takes
// one window forward and back, a block at a time, so memory does not grow with the model's depth.
std::unique_ptr<FinalStage> make_distiller(const Model& model, const std::vector<BlockJobs>& blocks,
                                           const CalibrationSet& sample);

// For every layer that text reaches, or for none if the model has no head. With a `background`, the
// model is first rounded to that type, and the head and the embedding are measured too. The result
// is kept in the user's cache for as long as that, the checkpoint and the text do not change.
Influence measure_influence(const Source& source, const Calibration& settings,
                            const BlockType* background, const RunOptions& run);

// Its stages, of which there are none if the cache has it. It fails if memory cannot hold them.
Forecast influence_forecast(const Source& source, const Calibration& settings,
                            const BlockType* background, const RunOptions& run);

}  // namespace bitpress
