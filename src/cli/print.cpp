#include "cli/print.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/strings.h"

namespace bitpress::cli {
namespace {

Json summary_json(const Summary& summary) {
  Json json{{"command", summary.command},
            {"source", summary.source},
            {"output", summary.output},
            {"format", summary.format},
            {"method", summary.method.empty() ? Json() : Json(summary.method)},
            {"dry_run", summary.dry_run},
            {"seconds", summary.seconds},
            {"source_bytes", summary.source_bytes},
            {"output_bytes", summary.output_bytes},
            {"tensor_bytes", summary.tensor_bytes},
            {"bits_per_weight", summary.bits_per_weight},
            {"resumed_bytes", summary.resumed_bytes},
            {"compressed_tensors", summary.compressed_tensors},
            {"copied_tensors", summary.copied_tensors},
            {"groups", Json::array()},
            {"fallbacks", Json::array()},
            {"warnings", summary.warnings},
            {"left_out", summary.left_out},
            {"kept", summary.kept},
            {"runtimes", runtimes_json(summary.runtimes)}};
  if (!summary.calibration.empty()) json["calibration"] = summary.calibration;
  if (summary.budget) json["budget"] = budget_json(*summary.budget);
  for (const TensorGroup& group : summary.groups) {
    json["groups"].push_back({{"action", group.action},
                              {"detail", group.detail},
                              {"tensors", group.tensors},
                              {"source_bytes", group.source_bytes},
                              {"output_bytes", group.output_bytes}});
  }
  for (const Fallback& fallback : summary.fallbacks) {
    json["fallbacks"].push_back({{"what", fallback.what}, {"count", fallback.count}});
  }
  for (const PlannedTensor& tensor : summary.tensors) {
    json["tensors"].push_back({{"name", tensor.name},
                               {"action", tensor.action},
                               {"detail", tensor.detail},
                               {"output_bytes", tensor.output_bytes}});
  }
  return json;
}

}  // namespace

void print_table(std::vector<std::vector<std::string>> rows, std::string_view align) {
  std::vector<size_t> widths(align.size());
  for (auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = printable(row[i]);
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line += align[i] == 'r' ? fmt::format("  {:>{}}", row[i], widths[i])
                              : fmt::format("  {:<{}}", row[i], widths[i]);
    }
    print_line("{}", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

Json runtimes_json(const std::vector<RuntimeSupport>& runtimes) {
  Json list = Json::array();
  for (const RuntimeSupport& runtime : runtimes) {
    list.push_back({{"name", runtime.name},
                    {"loads", runtime.loads},
                    {"note", runtime.note},
                    {"tensor_parallel", runtime.tensor_parallel}});
  }
  return list;
}

void print_runtimes(const std::vector<RuntimeSupport>& runtimes) {
  for (const RuntimeSupport& runtime : runtimes) {
    std::string line =
        fmt::format("{} in {}", runtime.loads ? "Loads" : "Does not load", runtime.name);
    if (!runtime.tensor_parallel.empty()) {
      line += fmt::format(" at tensor-parallel size {}", fmt::join(runtime.tensor_parallel, ", "));
    }
    print_line("{}{}", line, runtime.note.empty() ? "" : " (" + runtime.note + ")");
  }
}

void print_summary(const Summary& summary, const Console& console) {
  console.end_progress();
  if (console.json) return console.print_json(summary_json(summary));
  if (console.quiet && !summary.dry_run) return;

  std::vector<std::vector<std::string>> rows;
  for (const PlannedTensor& tensor : summary.tensors) {
    rows.push_back(
        {tensor.name, tensor.action, tensor.detail, fmt::format("{} B", tensor.output_bytes)});
  }
  print_table(rows, "lllr");
  print_line("{} {}: {}{}, {:.2f} bits per weight", summary.dry_run ? "Would write" : "Wrote",
             summary.output, summary.format, summary.method.empty() ? "" : " by " + summary.method,
             summary.bits_per_weight);
  rows.clear();
  for (const TensorGroup& group : summary.groups) {
    rows.push_back({group.action, count_of(group.tensors, "tensor"), group.detail,
                    format_bytes(group.source_bytes), "->", format_bytes(group.output_bytes)});
  }
  print_table(rows, "lrlrlr");
  if (summary.budget) print_budget(*summary.budget, summary.dry_run);
  if (!summary.calibration.empty()) print_line("Calibration: {}", summary.calibration);
  for (const Fallback& fallback : summary.fallbacks) {
    print_line("Fallback for {}: {}", count_of(fallback.count, "tensor"), fallback.what);
  }
  if (!summary.left_out.empty()) print_line("Left out: {}", list_some(summary.left_out));
  if (!summary.kept.empty())
    print_line("{}: {}", summary.dry_run ? "Would keep" : "Kept", list_some(summary.kept, 20));
  if (summary.resumed_bytes > 0)
    print_line("Resumed after {}", format_bytes(summary.resumed_bytes));
  print_line("{} -> {} ({:.1f}% of the source) {}", format_bytes(summary.source_bytes),
             format_bytes(summary.output_bytes),
             100.0 * summary.output_bytes / summary.source_bytes,
             summary.dry_run ? fmt::format("in {} bytes exactly", summary.output_bytes)
                             : "in " + format_duration(summary.seconds));
  print_runtimes(summary.runtimes);
}

}  // namespace bitpress::cli
