#pragma once

#include "pipeline/pieces.h"
#include "pipeline/worker.h"

namespace bitpress {

[[noreturn]] void fail_changed(const std::filesystem::path& source);

// `file` is the piece's file_of(). Throws LostFile if it has been cut short.
void write_piece(const Plan& plan, const Piece& piece, const File& file, Worker& worker,
                 const Prepared* prepared = nullptr);

// Calls `task` for each index below `count`, on threads that each have a Worker.
void with_workers(const Plan& plan, const RunOptions& run, size_t count,
                  const std::function<void(size_t, Worker&)>& task);

}  // namespace bitpress
