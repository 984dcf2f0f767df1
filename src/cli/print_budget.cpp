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
  fmt::print("Mixed from {}\n", fmt::join(fit.options, ", "));
  if (fit.measured) {
    fmt::print("Predicted KL: {:.3g}, from sensitivity measured at the model's output\n", fit.loss);
  } else {
    fmt::print(
        "Estimated loss: {:.3g}, data-free, and only to compare mixes; --method gptq measures it\n",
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
