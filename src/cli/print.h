#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "bitpress/summary.h"
#include "cli/console.h"
#include "cli/streams.h"

namespace bitpress::cli {

// Columns as wide as their cells; `align` has an 'l' or an 'r' for each.
void print_table(std::vector<std::vector<std::string>> rows, std::string_view align);

Json runtimes_json(const std::vector<RuntimeSupport>& runtimes);
void print_runtimes(const std::vector<RuntimeSupport>& runtimes);

Json budget_json(const BudgetFit& fit);
void print_budget(const BudgetFit& fit, bool with_curve);

void print_summary(const Summary& summary, const Console& console);

}  // namespace bitpress::cli
