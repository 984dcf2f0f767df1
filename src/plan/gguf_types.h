#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/ggml_types.h"
#include "plan/plan.h"
#include "plan/request.h"

// Which type each of a GGUF file's matrices gets.

namespace bitpress {

// One of llama-quantize's.
struct GgufPreset {
  std::string_view name;
  uint32_t file_type;     // its number under general.file_type
  std::string_view rest;  // the type of the matrices that have no rule
};

std::span<const GgufPreset> all_gguf_presets();             // the default comes first
const GgufPreset* find_gguf_preset(std::string_view name);  // in any case; null if there is none

// The jobs that make up one matrix of the file.
using GgufMatrix = std::span<Job>;
std::vector<GgufMatrix> gguf_matrices(Plan& plan);  // those whose action is Quantize

// Makes its jobs quantize to the type, or decode to it if that is plain.
void set_gguf_type(GgufMatrix matrix, const GgmlType& type);

// For a plan that has its metadata, and whose matrices' jobs are Quantize but lack a scheme. It
// applies the preset and the request's patterns, and sets general.file_type.
void choose_gguf_types(const Request& request, Plan& plan);

}  // namespace bitpress
