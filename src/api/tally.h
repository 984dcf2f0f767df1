#pragma once

#include <filesystem>

#include "base/error.h"
#include "bitpress/inspect.h"
#include "plan/plan.h"

namespace bitpress {

// All that the plan alone can tell.
Summary summarize(const Plan& plan, bool list_tensors);

Inspection inspect_source(const Source& source);

// Runs an API call, so that the standard library's file errors become ours.
template <class Call>
auto with_file_errors(const Call& call) {
  try {
    return call();
  } catch (const fs::filesystem_error& error) {
    fail_file(error.path1(), "{}; check the path and its permissions", error.code().message());
  }
}

}  // namespace bitpress
