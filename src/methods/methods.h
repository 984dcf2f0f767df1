#pragma once

#include <span>

#include "plan/method.h"

namespace bitpress {

// Each command's default comes first.
std::span<const Method* const> all_methods();

// Null if there is none. An empty command stands for any, and an empty name for the default.
const Method* find_method(std::string_view command, std::string_view name);

extern const Method kRtn, kSearch, kGptq, kSignRound, kBestRounding;
extern const Method kMagnitude, kRandom, kWanda, kSparseGpt, kBestPruning;

// What `best` and the budgets build on: GPTQ on the source's inputs alone, and SparseGPT that also
// makes up for the earlier layers' errors.
void uncorrected_gptq(Block& block);
void corrected_sparsegpt(Block& block);

}  // namespace bitpress
