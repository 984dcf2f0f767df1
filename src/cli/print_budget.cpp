#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/strings.h"
#include "cli/print.h"

namespace bitpress::cli {

Json budget_json(const BudgetFit& fit) {
  Json json{{"measured", fit.measured},
            {"loss", fit.loss},
            {"options", fit.options},
            {"mix", Json::array()},
            {"curve", Json::array()}};
  for (const BudgetFit::Choice& choice : fit.mix) {
    json["mix"].push_back({{"layers", choice.layers},
                           {"scheme", choice.scheme},
                           {"bytes", choice.bytes},
                           {"loss", choice.loss}});
  }
  for (const BudgetFit::Point& point : fit.curve) {
    json["curve"].push_back(
        {{"bits_per_weight", point.bits_per_weight}, {"bytes", point.bytes}, {"loss", point.loss}});
  }
  return json;
}

void print_budget(const BudgetFit& fit, bool with_curve) {
  print_line("Mixed from {}", fmt::join(fit.options, ", "));
  if (fit.measured) {
    print_line("Predicted KL: {:.3g}, from sensitivity measured at the model's output", fit.loss);
  } else {
    print_line(
        "Estimated loss: {:.3g}, data-free, and only to compare mixes; --method gptq measures it",
        fit.loss);
  }
  if (!with_curve) return;
  std::vector<std::vector<std::string>> rows{
      {"Bits per weight", "Size", fit.measured ? "Predicted KL" : "Estimated loss"}};
  for (const BudgetFit::Point& point : fit.curve) {
    std::vector<std::string> row{fmt::format("{:.3f}", point.bits_per_weight),
                                 format_bytes(point.bytes), fmt::format("{:.3g}", point.loss)};
    if (row != rows.back()) rows.push_back(std::move(row));
  }
  print_table(rows, "rrr");
}

}  // namespace bitpress::cli
