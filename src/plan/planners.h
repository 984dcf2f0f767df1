#pragma once

#include <optional>

#include "plan/plan.h"
#include "plan/request.h"

namespace bitpress {

// One for each command that writes. The plans still have to be laid out.
Plan plan_quantize(const Source& source, const Request& request);
Plan plan_gguf(const Source& source, const Request& request);  // plan_quantize() for that format
Plan plan_dequantize(const Source& source, std::optional<DType> dtype);
Plan plan_convert(const Source& source, const Format& format);
Plan plan_sparsify(const Source& source, const SparseSettings& settings, const Method& method,
                   const std::vector<std::string>& ignore);

// A job for every weight: quantized as the request says, or kept in float.
void add_quantize_jobs(const Request& request, Plan& plan);

// The jobs that make a GGUF file's tensors from the source's, in the file's order, and then those
// that are omitted. Matrices are Quantize, but lack a scheme.
std::vector<Job> gguf_jobs(const Source& source);

// A plan with those jobs and the file's metadata, which lacks only general.file_type.
Plan start_gguf_plan(const Source& source, std::string command);

// Gives each expert that the plan takes out of a fused tensor its own biases.
void split_fused_biases(Plan& plan);
// Decodes separate experts into fused tensors, if the family's runtimes load no others in float.
void fuse_experts(Plan& plan);

// The shards of a plan that is being laid out, as its report lists them.
std::vector<SparseShard> sparse_shards(const Plan& plan);

}  // namespace bitpress
