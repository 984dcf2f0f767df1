#include "bitpress/inspect.h"

#include <fmt/format.h>

#include "base/strings.h"
#include "cli/command.h"
#include "cli/print.h"

namespace bitpress::cli {
namespace {

class Inspect : public Command {
 public:
  Inspect() : Command("inspect", "Show a checkpoint's format and sizes, and where it loads") {
    run_options = &options_;
    add_component_flag(options_.component);
  }

  void run(const Console& console) override {
    const Inspection result = inspect(model_, options_);
    console.end_progress();
    if (console.json) return console.print_json(result);
    print_line("{}{}: {}, {:.2f} bits per weight", model_,
               result.component.empty() ? "" : " (" + result.component + ")", result.format,
               result.bits_per_weight);
    std::vector<std::vector<std::string>> rows;
    for (const Inspection::Group& group : result.groups) {
      rows.push_back({count_of(group.tensors, "tensor"), group.detail, format_bytes(group.bytes)});
    }
    print_table(rows, "rlr");
    print_line("{:.1f} million parameters, {} in {}", result.parameters / 1e6,
               format_bytes(result.tensor_bytes), count_of(result.shards, "shard"));
    print_runtimes(result.runtimes);
  }

 private:
  InspectOptions options_;
};

}  // namespace

std::unique_ptr<Command> inspect_command() { return std::make_unique<Inspect>(); }

}  // namespace bitpress::cli
