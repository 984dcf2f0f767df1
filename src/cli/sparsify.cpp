#include "cli/command.h"
#include "cli/print.h"

namespace bitpress::cli {
namespace {

class Sparsify : public Command {
 public:
  Sparsify()
      : Command("sparsify", "Prune to 2:L, and slide to the 2:4 that sparse tensor cores run") {
    flags.insert(
        flags.end(),
        {{"--pattern", "2:L", "Two zeros in each L columns, 2:4 to 2:16 (2:8, also spelt 6:8)",
          &options_.pattern},
         {"--method", "M", "magnitude (default) or random; with data wanda, sparsegpt or best",
          &options_.method},
         {"--skip-prune", "", "The source has the pattern already", &options_.skip_prune},
         {"--skip-slide", "", "Only prune: an ordinary checkpoint that any runtime loads",
          &options_.skip_slide},
         {"--compress", "", "Store only the kept values and their positions", &options_.compress},
         {"--scheme", "NAME", "Also quantize, to W8A8 or FP8_DYNAMIC", &options_.scheme},
         {"--bitnet", "", "Round every weight to -1, 0 or 1; only for models trained that way",
          &options_.bitnet},
         {"--recipe", "FILE", "A conversion report to repeat; flags override it", &options_.recipe},
         {"--ignore", "PATTERN", "Keep these layers dense", &options_.ignore}});
    add_calibration_flags(options_);
    add_writer_flags(options_);
  }

  void run(const Console& console) override {
    print_summary(sparsify(model_, output_, options_), console);
  }

 private:
  SparsifyOptions options_;
};

}  // namespace

std::unique_ptr<Command> sparsify_command() { return std::make_unique<Sparsify>(); }

}  // namespace bitpress::cli
