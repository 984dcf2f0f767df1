#include "cli/command.h"
#include "cli/print.h"

namespace bitpress::cli {
namespace {

class Convert : public Command {
 public:
  Convert() : Command("convert", "Move the same codes to another format, or refuse") {
    flags.push_back({"--format", "F", "The format to write", &options_.format, true});
    add_writer_flags(options_);
  }

  void run(const Console& console) override {
    print_summary(convert(model_, output_, options_), console);
  }

 private:
  ConvertOptions options_;
};

}  // namespace

std::unique_ptr<Command> convert_command() { return std::make_unique<Convert>(); }

}  // namespace bitpress::cli
