#include "cli/command.h"
#include "cli/print.h"

namespace bitpress::cli {
namespace {

class Dequantize : public Command {
 public:
  Dequantize() : Command("dequantize", "Write a plain checkpoint from a compressed one") {
    flags.push_back({"--dtype", "T", "bf16, f16 or f32 (the model's own)", &options_.dtype});
    add_writer_flags(options_);
  }

  void run(const Console& console) override {
    print_summary(dequantize(model_, output_, options_), console);
  }

 private:
  DequantizeOptions options_;
};

}  // namespace

std::unique_ptr<Command> dequantize_command() { return std::make_unique<Dequantize>(); }

}  // namespace bitpress::cli
