#include "cli/console.h"

#include <fmt/format.h>
#include <unistd.h>

#include <utility>

#include "base/strings.h"
#include "cli/streams.h"

namespace bitpress::cli {
namespace {

std::string format_amount(double amount, std::string_view unit) {
  if (unit == "bytes") return format_bytes(static_cast<uint64_t>(amount));
  return fmt::format("{:.{}f} {}", amount, amount < 10 ? 2 : 0, unit);
}

std::string bar(double share) {
  constexpr size_t kWidth = 20;
  return fmt::format("[{:<{}}] {:3.0f}%", std::string(static_cast<size_t>(share * kWidth), '#'),
                     kWidth, 100 * share);
}

}  // namespace

void Console::attach(RunOptions& run) {
  run.on_warning = [this](const std::string& message) {
    end_progress();
    write_stderr("bitpress: warning: " + printable(message) + "\n");
  };
  if (!quiet) run.on_progress = [this](const Progress& progress) { show(progress); };
}

// A terminal gets one line that is redrawn; a log gets a new line now and then.
void Console::show(const Progress& progress) {
  static const bool terminal = isatty(STDERR_FILENO) != 0;
  const Clock::time_point now = Clock::now();
  const bool is_whole = progress.peak_bytes > 0;
  if (is_whole && !std::exchange(announced_, true)) {
    end_progress();
    write_stderr(fmt::format("This will take about {} and {} of memory\n",
                             format_duration(progress.seconds_left),
                             format_bytes(progress.peak_bytes)));
    shown_ = now;
  }
  if (progress.total == 0) return;
  if (!is_whole && (progress.stage != stage_ || progress.done < done_at_start_)) {
    stage_ = progress.stage;
    done_at_start_ = progress.done;
    start_ = shown_ = now;
  }
  const auto pause = std::chrono::milliseconds(terminal ? 100 : 5000);
  if (now - shown_ < pause || (!is_whole && progress.done == done_at_start_)) return;
  shown_ = now;

  std::string line;
  if (is_whole) {
    line = fmt::format("{}  {} left  {}", bar(progress.share),
                       format_duration(progress.seconds_left), progress.stage);
  } else {
    const double rate =
        (progress.done - done_at_start_) / std::chrono::duration<double>(now - start_).count();
    const double share = std::min(1.0, static_cast<double>(progress.done) / progress.total);
    line =
        fmt::format("{} {}  {}/s  {} left", stage_, bar(share), format_amount(rate, progress.unit),
                    format_duration((1 - share) * progress.total / rate));
  }
  write_stderr(terminal ? "\r" + printable(line) + "\x1b[K" : printable(line) + "\n");
  line_open_ = terminal;
}

void Console::end_progress() const {
  if (line_open_) write_stderr("\r\x1b[K");
  line_open_ = false;
}

void Console::print_json(const Json& value) const {
  if (result_ == nullptr) return write_stdout(printable_json(value) + "\n");
  *result_ = value;
}

void Console::error(std::string_view message) const {
  end_progress();
  write_stderr("bitpress: error: " + printable(message) + "\n");
}

}  // namespace bitpress::cli
