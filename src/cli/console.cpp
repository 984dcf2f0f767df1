#include "cli/console.h"

#include <fmt/format.h>
#include <unistd.h>

#include "base/strings.h"
#include "cli/streams.h"

namespace bitpress::cli {
namespace {

std::string format_amount(double amount, std::string_view unit) {
  if (unit == "bytes") return format_bytes(static_cast<uint64_t>(amount));
  return fmt::format("{:.{}f} {}", amount, amount < 10 ? 2 : 0, unit);
}

}  // namespace

std::string format_duration(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  if (whole < 60) return fmt::format("{:.{}f} s", seconds, whole < 10 ? 2 : 0);
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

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
  if (progress.total == 0) return;
  const Clock::time_point now = Clock::now();
  if (progress.stage != stage_ || progress.done < done_at_start_) {
    stage_ = progress.stage;
    done_at_start_ = progress.done;
    start_ = shown_ = now;
  }
  const auto pause = std::chrono::milliseconds(terminal ? 100 : 5000);
  if (now - shown_ < pause || progress.done == done_at_start_) return;
  shown_ = now;

  const double rate =
      (progress.done - done_at_start_) / std::chrono::duration<double>(now - start_).count();
  const double share = std::min(1.0, static_cast<double>(progress.done) / progress.total);
  constexpr size_t kWidth = 20;
  const std::string line = fmt::format("{} [{:<{}}] {:3.0f}%  {}/s  {} left", stage_,
                                       std::string(static_cast<size_t>(share * kWidth), '#'),
                                       kWidth, 100 * share, format_amount(rate, progress.unit),
                                       format_duration((1 - share) * progress.total / rate));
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
