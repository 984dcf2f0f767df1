#pragma once

#include <string>
#include <vector>

#include "cli/console.h"
#include "cli/results.h"
#include "cli/streams.h"

namespace bitpress::cli {

// Columns as wide as their cells; `align` has an 'l' or an 'r' for each.
void print_table(std::vector<std::vector<std::string>> rows, std::string_view align);

void print_runtimes(const std::vector<RuntimeSupport>& runtimes);

void print_summary(const Summary& summary, const Console& console);

}  // namespace bitpress::cli
