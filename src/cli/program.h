#pragma once

namespace bitpress::cli {

// Does what a command line asks, and gives the exit status.
int run_program(int argc, char** argv);

}  // namespace bitpress::cli
