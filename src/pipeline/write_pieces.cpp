#include "pipeline/write_pieces.h"

#include <deque>

#include "base/error.h"
#include "base/run.h"
#include "base/thread_pool.h"

namespace bitpress {

namespace {

void write_bytes(const Plan& plan, const Piece& piece, const File& file, Worker& worker,
                 const Prepared* prepared) {
  if (piece.kind == Piece::Kind::FileBytes) {
    const File source = plan.source->checkpoint().location().open(plan.files[piece.index].name);
    file.copy_from(source, piece.first, piece.first, piece.count);
    if (source.size() != plan.files[piece.index].size) fail_changed(source.path());
    file.start_writeback(piece.first, piece.count);
    return;
  }
  const Job& job = plan.jobs[piece.index];
  std::vector<Place> places;
  for (const Job::Spot& spot : job.spots) places.push_back({&file, spot.offset});
  uint64_t begin = piece.first;
  uint64_t bytes = piece.count;
  if (piece.kind == Piece::Kind::TensorBytes) {
    const StoredTensor& source = *job.source.weight->stored[0];
    file.copy_from(*source.file, source.offset + begin, places[0].offset + begin, bytes);
  } else {
    worker.write_rows(job, piece.first, piece.count, places, prepared);
    const Part& part = job.parts[0];
    const bool is_last = piece.first + piece.count == job.layer.rows;
    begin = part.segments == 1 ? piece.first * part.step_bytes : 0;
    bytes = part.segments == 1 ? piece.count * part.step_bytes : is_last ? part.bytes() : 0;
  }
  if (bytes >= (256 << 10)) file.start_writeback(places[0].offset + begin, bytes);
}

}  // namespace

void fail_changed(const fs::path& source) {
  fail_file(source, "changed while it was read; run the same command again once it is whole");
}

void write_piece(const Plan& plan, const Piece& piece, const File& file, Worker& worker,
                 const Prepared* prepared) {
  const uint64_t size = plan.files[file_of(plan, piece)].size;
  file.require_size(size);
  write_bytes(plan, piece, file, worker, prepared);
  file.require_size(size);
}

void with_workers(const Plan& plan, const RunOptions& run, size_t count,
                  const std::function<void(size_t, Worker&)>& task) {
  RunOptions limits = run;
  if (run.threads == 0 && !plan.source->checkpoint().location().remote.empty())
    limits.threads = static_cast<int>(std::max(thread_count(run), kHubConnections));  // most wait
  ThreadPool pool(streaming_threads(limits));
  std::deque<Worker> workers;
  for (size_t i = 0; i < pool.size(); ++i) workers.emplace_back(plan);
  pool.run(count, [&](size_t i, size_t worker) { task(i, workers[worker]); });
}

}  // namespace bitpress
