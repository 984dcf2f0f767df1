#pragma once

#include "cli/command.h"

namespace bitpress::cli {

// A command line with AutoRound's spellings turned into ours. docs/autoround.md lists them.
std::vector<std::string> with_own_spellings(const std::vector<std::string>& words,
                                            const Command& command);

}  // namespace bitpress::cli
