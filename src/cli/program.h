#pragma once

#include "base/json.h"
#include "bitpress/compress.h"

namespace bitpress::cli {

// What the Python package adds to the program.
struct Host {
  RunOptions run;  // only its callbacks count, where they are set
  std::function<Distribute(const std::string& address)> join_cluster;
  std::optional<Task> task;
};

// Does what a command line asks, and gives the exit status. `words` follow the program's name.
int run_program(const std::vector<std::string>& words, const Host& host = {});

// The same without printing: it gives what --json would show, or throws.
Json call_program(const std::vector<std::string>& words, const Host& host);

}  // namespace bitpress::cli
