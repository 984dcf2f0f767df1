#pragma once

#include <map>
#include <variant>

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

// An option's value. A list is only for an option that may be given many times.
using Value = std::variant<bool, int64_t, double, std::string, std::vector<std::string>>;

// Calls a command with options by name, such as "group_size" or "model", and gives its result.
Json call_command(const std::string& name, const std::map<std::string, Value>& options,
                  const Host& host);

}  // namespace bitpress::cli
