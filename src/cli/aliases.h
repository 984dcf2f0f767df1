#pragma once

#include "cli/command.h"

namespace bitpress::cli {

// A command line with AutoRound's spellings turned into ours. docs/autoround.md lists them.
std::vector<std::string> with_own_spellings(const std::vector<std::string>& words,
                                            const Command& command);

// The same for values that only AutoRound has.
void use_own_values(QuantizeOptions& options);

}  // namespace bitpress::cli
