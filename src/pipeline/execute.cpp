#include "pipeline/execute.h"

#include <algorithm>
#include <deque>
#include <future>

#include "base/error.h"
#include "base/run.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"
#include "io/journal.h"
#include "pipeline/pieces.h"
#include "pipeline/worker.h"

namespace bitpress {
namespace {

constexpr std::chrono::seconds kSyncEvery{10};

bool files_are_there(const Plan& plan, const fs::path& folder) {
  return std::all_of(plan.files.begin(), plan.files.end(), [&](const OutputFile& file) {
    std::error_code missing;
    return fs::file_size(folder / file.name, missing) == file.size;
  });
}

std::deque<File> open_files(const Plan& plan, const fs::path& folder) {
  std::deque<File> files;
  for (const OutputFile& file : plan.files) {
    const fs::path path = folder / file.name;
    fs::create_directories(path.parent_path());
    files.emplace_back(path, File::Mode::Write).allocate(file.size);
  }
  return files;
}

void do_piece(const Plan& plan, const Piece& piece, const std::deque<File>& files, Worker& worker,
              const Prepared* prepared = nullptr) {
  if (piece.kind == Piece::Kind::FileBytes) {
    const File source(plan.files[piece.index].copy_from, File::Mode::Read);
    files[piece.index].copy_from(source, piece.first, piece.first, piece.count);
    files[piece.index].start_writeback(piece.first, piece.count);
    return;
  }
  const Job& job = plan.jobs[piece.index];
  std::vector<Place> places;
  for (const Job::Spot& spot : job.spots) places.push_back({&files[spot.file], spot.offset});
  uint64_t begin = piece.first;
  uint64_t bytes = piece.count;
  if (piece.kind == Piece::Kind::TensorBytes) {
    const StoredTensor& source = *job.source.weight->stored[0];
    places[0].file->copy_from(*source.file, source.offset + begin, places[0].offset + begin, bytes);
  } else {
    worker.write_rows(job, piece.first, piece.count, places, prepared);
    const Part& part = job.parts[0];
    const bool is_last = piece.first + piece.count == job.layer.rows;
    begin = part.segments == 1 ? piece.first * part.step_bytes : 0;
    bytes = part.segments == 1 ? piece.count * part.step_bytes : is_last ? part.bytes() : 0;
  }
  if (bytes >= (256 << 10)) places[0].file->start_writeback(places[0].offset + begin, bytes);
}

// Runs `sync` now and then on a thread of its own, until destroyed.
class PeriodicSync {
 public:
  explicit PeriodicSync(const std::function<void()>& sync)
      : result_(std::async(std::launch::async, [sync, stop = stop_.get_future()] {
          while (stop.wait_for(kSyncEvery) == std::future_status::timeout) sync();
        })) {}

  // A write error is reported to one sync only, so it must not be lost here.
  void finish() {
    stop_.set_value();
    result_.get();
  }

  ~PeriodicSync() { stop_ = {}; }

 private:
  std::promise<void> stop_;
  std::future<void> result_;
};

uint64_t source_bytes_of(const std::vector<Piece>& pieces, const Journal::Pieces& some) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < pieces.size(); ++i) bytes += some.contains(i) ? pieces[i].source_bytes : 0;
  return bytes;
}

// Without its headers and its config, an unfinished folder loads nowhere, so they come last.
void write_heads(const Plan& plan, const std::deque<File>& files, double seconds) {
  for (size_t i = 0; i < files.size(); ++i) {
    std::string head = plan.files[i].head;
    if (const size_t at = plan.files[i].clock_at; at != 0)
      head.replace(at, kClockWidth, fmt::format("{:.{}f}", seconds, kClockWidth), 0, kClockWidth);
    files[i].write(0, head.data(), head.size());
    files[i].start_writeback(0, 0);
  }
}

uint64_t write_files(const Plan& plan, const Output& output, const RunOptions& run,
                     const std::function<void(const Draft&)>& prepare) {
  const Stopwatch stopwatch;
  const fs::path journal_path = output.journal();
  const std::string job = fingerprint(plan);
  Journal::Pieces finished = Journal::read(journal_path, job);
  if (!files_are_there(plan, output.partial())) finished.clear();
  std::set<std::string> names;
  for (const OutputFile& file : plan.files) names.insert(file.name);
  if (finished.empty()) output.clear(names);
  const std::deque<File> files = open_files(plan, output.partial());
  Journal journal(journal_path, job, finished);
  const auto sync_files = [&] {
    for (const File& file : files) file.sync();
  };

  if (!finished.empty()) journal.sync(sync_files);  // or a restart would now lose it all

  const std::vector<Piece> pieces = pieces_of(plan);
  const uint64_t resumed = source_bytes_of(pieces, finished);
  const fs::path scratch = output.partial() / ".scratch";
  const auto write_prepared = [&](const Job& job, const Prepared& prepared) {
    Worker worker(plan);
    for (size_t i = 0; i < pieces.size(); ++i) {
      if (pieces[i].kind != Piece::Kind::Rows || &plan.jobs[pieces[i].index] != &job) continue;
      do_piece(plan, pieces[i], files, worker, &prepared);
      if (finished.insert(i).second) journal.add(i);
    }
  };
  if (prepare) prepare({scratch, write_prepared, [&] { journal.sync(sync_files); }});

  uint64_t total = 0;
  for (const Piece& piece : pieces) total += piece.source_bytes;
  Meter meter(run, "writing", total, "bytes", source_bytes_of(pieces, finished));
  ThreadPool pool(streaming_threads(run));
  std::deque<Worker> workers;
  for (size_t i = 0; i < pool.size(); ++i) workers.emplace_back(plan);

  PeriodicSync periodic([&] { journal.sync(sync_files); });
  pool.run(pieces.size(), [&](size_t i, size_t worker) {
    if (finished.contains(i)) return;
    do_piece(plan, pieces[i], files, workers[worker]);
    journal.add(i);
    meter.advance(pieces[i].source_bytes);
  });
  periodic.finish();

  write_heads(plan, files, stopwatch.seconds());
  sync_files();
  fs::remove_all(scratch);
  fs::remove(journal_path);
  return resumed;
}

}  // namespace

uint64_t execute(const Plan& plan, Output& output, const RunOptions& run,
                 const std::function<void(const Draft&)>& prepare) {
  output.open();
  uint64_t resumed = 0;
  try {
    resumed = write_files(plan, output, run, prepare);
  } catch (const Error& error) {
    // A fault in a tensor would stop the same command again; after any other, it can go on.
    if (!error.tensor().empty()) output.discard();
    throw;
  }
  output.publish();
  return resumed;
}

}  // namespace bitpress
