#pragma once

#include "plan/plan.h"

namespace bitpress {

// An Error unless the source is a model that mlx-lm has.
void require_mlx_model(const Source& source);

// Makes a plan's jobs those of an MLX folder, and writes its config: describe() for this format.
// Each job gets its `tensor`, and a stack's jobs follow each other.
void arrange_for_mlx(Plan& plan, const std::optional<Scheme>& preferred);

// Gives the jobs their fields and positions, and lists the shards.
void add_mlx_shards(Plan& plan, uint64_t max_shard_size);

}  // namespace bitpress
