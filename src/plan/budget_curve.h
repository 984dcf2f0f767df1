#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "bitpress/summary.h"

// The side file in which a mixed checkpoint keeps its predicted losses, for `eval`'s report.

namespace bitpress {

constexpr std::string_view kCurveFile = "bitpress_budget.csv";

// Its size does not depend on the numbers, so a budget can allow for it before they are known.
std::string curve_text(const BudgetFit& fit);

// Only `measured` and the curve's bits and losses. Nothing if the file is absent or damaged.
std::optional<BudgetFit> read_curve(const std::filesystem::path& folder);

}  // namespace bitpress
