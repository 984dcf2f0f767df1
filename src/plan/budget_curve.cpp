#include "plan/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "base/file.h"

namespace bitpress {
namespace {

std::string curve_heading(bool measured) {
  return fmt::format("bits_per_weight,{}", measured ? "predicted_kl" : "estimated_loss");
}

}  // namespace

std::string curve_text(const BudgetFit& fit) {
  std::string text = curve_heading(fit.measured) + "\n";
  for (const BudgetFit::Point& point : fit.curve) {
    text += fmt::format("{:8.4f},{:.4e}\n", point.bits_per_weight,
                        point.loss < 1e-99 ? 0 : std::min(point.loss, 1e99));
  }
  return text;
}

std::optional<BudgetFit> read_curve(const std::filesystem::path& folder) {
  if (!std::filesystem::is_regular_file(folder / kCurveFile)) return std::nullopt;
  std::istringstream text(read_file(folder / kCurveFile));
  std::string heading;
  text >> heading;
  BudgetFit fit{.measured = heading == curve_heading(true)};
  BudgetFit::Point point;
  for (char comma = 0; text >> point.bits_per_weight >> comma >> point.loss;)
    fit.curve.push_back(point);
  if (heading != curve_heading(fit.measured) || fit.curve.empty()) return std::nullopt;
  return fit;
}

}  // namespace bitpress
