#include "pipeline/execute.h"

#include <algorithm>
#include <deque>
#include <future>

#include "base/error.h"
#include "base/run.h"
#include "base/stopwatch.h"
#include "io/journal.h"
#include "pipeline/write_pieces.h"

namespace bitpress {
namespace {

constexpr std::chrono::seconds kSyncEvery{10};

bool files_are_there(const Plan& plan, const fs::path& folder) {
  return std::all_of(plan.files.begin(), plan.files.end(), [&](const OutputFile& file) {
    std::error_code missing;
    const uint64_t size = fs::file_size(folder / file.name, missing);
    return !missing && (size == file.size || file.clock_at != 0);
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

// Without its headers and its config, an unfinished folder loads nowhere, so they come last.
void write_heads(const Plan& plan, const std::deque<File>& files, double seconds) {
  for (size_t i = 0; i < files.size(); ++i) {
    const OutputFile& file = plan.files[i];
    files[i].write(0, file.head.data(), file.head.size());
    if (file.clock_at != 0)
      files[i].write(file.clock_at, fmt::format("{:.{}f}", seconds, kClockWidth).data(),
                     kClockWidth);
    files[i].start_writeback(0, 0);
  }
}

// The files of an output's partial folder, and which pieces they hold so far.
class Writing {
 public:
  Writing(const Plan& plan, Output& output, const WriteOptions& options, std::string job)
      : plan_(plan),
        output_(output),
        options_(options),
        job_(std::move(job)),
        pieces_(pieces_of(plan)),
        finished_(take_over(output)),
        journal_(output.journal(), job_, finished_),
        files_(open_files(plan, output.partial())) {
    if (!finished_.empty()) sync();  // or a restart would now lose it all
  }

  // Of the source.
  uint64_t finished_bytes() const {
    uint64_t bytes = 0;
    for (const size_t i : finished_) bytes += i < pieces_.size() ? pieces_[i].source_bytes : 0;
    return bytes;
  }

  void prepare(const std::function<void(const Draft&)>& method) {
    std::multimap<const Job*, size_t> rows_of;
    for (size_t i = 0; i < pieces_.size(); ++i) {
      if (pieces_[i].kind == Piece::Kind::Rows) rows_of.emplace(&plan_.jobs[pieces_[i].index], i);
      if (pieces_[i].kind != Piece::Kind::FileBytes || finished_.contains(i)) continue;
      Worker worker(plan_);  // side files come first, as they may be edited during the hours ahead
      write_piece(plan_, pieces_[i], files_[pieces_[i].index], worker);
      finished_.insert(i);
      journal_.add(i);
    }
    const auto write = [&](const Job& job, const Prepared& prepared) {
      Worker worker(plan_);
      for (auto [next, end] = rows_of.equal_range(&job); next != end; ++next) {
        write_piece(plan_, pieces_[next->second], files_[job.spots[0].file], worker, &prepared);
        if (finished_.insert(next->second).second) journal_.add(next->second);
      }
    };
    method({output_.scratch(), write, [&] { sync(); }});
  }

  void write_the_rest() {
    uint64_t total = 0;
    for (const Piece& piece : pieces_) total += piece.source_bytes;
    Meter meter(options_, "writing", total, "bytes", finished_bytes());
    if (options_.distribute) distribute(meter);
    PeriodicSync periodic([&] { sync(); });
    with_workers(plan_, options_, pieces_.size(), [&](size_t i, Worker& worker) {
      if (finished_.contains(i)) return;
      write_piece(plan_, pieces_[i], files_[file_of(plan_, pieces_[i])], worker);
      journal_.add(i);
      meter.advance(pieces_[i].source_bytes);
    });
    periodic.finish();
  }

  void finish() {
    for (const File& shard : plan_.source->checkpoint().shards()) {
      if (!shard.has_changed()) continue;
      output_.clear();
      fail_changed(shard);
    }
    write_heads(plan_, files_, stopwatch_.seconds());
    sync();
    output_.seal(job_);
  }

 private:
  // What an earlier run of this job finished. Anything else is cleared away, unless it took hours.
  Journal::Pieces take_over(Output& output) const {
    Journal::Pieces finished = Journal::read(output.journal(), job_);
    if (!finished.empty() && files_are_there(plan_, output.partial())) return finished;
    if (fs::exists(output.scratch() / kProgressFile) && !Journal::is_of(output.journal(), job_)) {
      warn(options_, fmt::format("a calibration with other flags, another source or another "
                                 "version was not finished; it is "
                                 "now {}. Delete that, or give it back its name to resume it",
                                 output.set_aside().string()));
    }
    output.clear();
    return {};
  }

  void distribute(Meter& meter) {
    constexpr uint64_t kLeastCopyForTask = 64 << 20;
    std::map<size_t, std::vector<size_t>> waiting;  // by file
    for (size_t i = 0; i < pieces_.size(); ++i) {
      const size_t file = file_of(plan_, pieces_[i]);
      const bool is_small = plan_.files[file].is_copy && plan_.files[file].size < kLeastCopyForTask;
      if (!is_small && !finished_.contains(i)) waiting[file].push_back(i);
    }
    std::vector<Task> tasks;
    for (const auto& entry : waiting) tasks.push_back({job_, entry.first});
    sync();
    files_.clear();  // network file systems show others' writes only to a file opened afterwards
    options_.distribute(tasks, [&](const Task& task) {
      for (const size_t i : waiting[task.file]) {
        if (!finished_.insert(i).second) continue;
        journal_.add(i);
        meter.advance(pieces_[i].source_bytes);
      }
      sync();
    });
    files_ = open_files(plan_, output_.partial());
  }

  void sync() {
    journal_.sync([this] {
      for (const File& file : files_) file.sync();
    });
  }

  const Plan& plan_;
  const Output& output_;
  const WriteOptions& options_;
  const Stopwatch stopwatch_;
  const std::string job_;
  const std::vector<Piece> pieces_;
  Journal::Pieces finished_;
  Journal journal_;
  std::deque<File> files_;
};

}  // namespace

uint64_t execute(const Plan& plan, Output& output, const WriteOptions& options,
                 const std::function<void(const Draft&)>& prepare) {
  output.open();
  const std::string job = fingerprint(plan);
  uint64_t resumed = 0;
  if (output.is_sealed(job) && files_are_there(plan, output.partial())) {
    for (const Piece& piece : pieces_of(plan)) resumed += piece.source_bytes;
    output.publish();
    return resumed;
  }
  try {
    Writing writing(plan, output, options, job);
    resumed = writing.finished_bytes();
    if (prepare) writing.prepare(prepare);
    writing.write_the_rest();
    writing.finish();
  } catch (const Error& error) {
    // A fault in a tensor would stop the same command again; after any other, it can go on.
    if (!error.tensor().empty()) output.discard();
    throw;
  }
  output.publish();
  return resumed;
}

void execute_task(const Plan& plan, const Output& output, const WriteOptions& options) {
  const Task& task = options.task.value();
  if (fingerprint(plan) != task.job || task.file >= plan.files.size()) {
    fail(
        "this machine makes another plan than the one that sent the task; every machine needs the "
        "same version of bitpress, and the same source: at the same path, or as org/name@COMMIT");
  }
  if (!Journal::is_of(output.journal(), task.job)) {
    fail_file(output.partial(),
              "is not on this machine as the driver left it; the output must lie "
              "on storage that every machine has at the same path");
  }
  const File file(output.partial() / plan.files[task.file].name, File::Mode::Write);
  std::vector<Piece> pieces = pieces_of(plan);
  std::erase_if(pieces, [&](const Piece& piece) { return file_of(plan, piece) != task.file; });
  Meter meter(options, "writing", pieces.size(), "pieces");
  with_workers(plan, options, pieces.size(), [&](size_t i, Worker& worker) {
    write_piece(plan, pieces[i], file, worker);
    meter.advance(1);
  });
  file.sync();
}

}  // namespace bitpress
