#pragma once

#include <string>
#include <string_view>

namespace bitpress {

bool needs_data(std::string_view method);

// Empty if the command has a method of this name, and else what to use in its place.
std::string method_fault(std::string_view command, std::string_view method);

}  // namespace bitpress
