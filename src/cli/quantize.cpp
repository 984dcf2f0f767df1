#include "cli/command.h"
#include "cli/print.h"

namespace bitpress::cli {
namespace {

class Quantize : public Command {
 public:
  Quantize() : Command("quantize", "Write a low-bit or FP8 checkpoint") {
    flags.insert(
        flags.end(),
        {{"--format", "F",
          "auto-round (default), compressed-tensors, gptq, groupwise-int or fp8-perrow",
          &options_.format},
         {"--method", "M", "search (default) or rtn; with data gptq, signround or best",
          &options_.method},
         {"--bits", "B", "Bits for each weight (4)", &options_.bits},
         {"--group-size", "G",
          "Columns that share a scale, or -1 for whole rows (128, else 64 or 32)",
          &options_.group_size},
         {"--asym", "", "Give each group a zero point", &options_.asym},
         {"--scheme", "NAME", "W4A16, W2A16G64, W8A8, FP8_DYNAMIC, FP8_BLOCK, ...",
          &options_.scheme},
         {"--avg-bits", "X", "Mix schemes, within this many bits per weight, scales included",
          &options_.avg_bits},
         {"--size", "SIZE", "Mix schemes, so that the folder is at most this large",
          bytes_into(options_.size)},
         {"--options", "LIST",
          "The schemes to mix, as in W2G64,W3G128 (those that suit the format)", &options_.options},
         {"--recipe", "FILE", "A manifest or config.json to repeat; flags override it",
          &options_.recipe},
         {"--layer-config", "JSON", "Schemes for some layers, as in {\"down_proj\": {\"bits\": 8}}",
          &options_.layer_config},
         {"--ignore", "PATTERN", "Keep these layers in float", &options_.ignore},
         {"--include", "PATTERN", "Also compress these layers, such as lm_head", &options_.include},
         {"--quantize-adaln", "", "Also compress a diffusion model's AdaLN layers",
          &options_.quantize_adaln},
         {"--kv-cache", "fp8", "Also measure scales for an FP8 key and value cache",
          &options_.kv_cache}});
    add_calibration_flags(options_);
    flags.push_back({"--lr", "X", "For signround, which takes 200 steps of 8 windows (1 / iters)",
                     &options_.lr});
    add_writer_flags(options_);
  }

  void run(const Console& console) override {
    print_summary(quantize(model_, output_, options_), console);
  }

 private:
  QuantizeOptions options_;
};

}  // namespace

std::unique_ptr<Command> quantize_command() { return std::make_unique<Quantize>(); }

}  // namespace bitpress::cli
