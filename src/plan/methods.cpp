#include "plan/methods.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

namespace bitpress {
namespace {

struct MethodName {
  std::string_view command, name;
  bool needs_data = false;
};

constexpr MethodName kMethodNames[] = {
    {"quantize", "search"},          {"quantize", "rtn"},         {"quantize", "gptq", true},
    {"quantize", "signround", true}, {"quantize", "best", true},  {"sparsify", "magnitude"},
    {"sparsify", "random"},          {"sparsify", "wanda", true}, {"sparsify", "sparsegpt", true},
    {"sparsify", "best", true}};

}  // namespace

bool needs_data(std::string_view method) {
  const auto* found = std::ranges::find(kMethodNames, method, &MethodName::name);
  return found != std::end(kMethodNames) && found->needs_data;
}

std::string method_fault(std::string_view command, std::string_view method) {
  std::vector<std::string_view> plain;
  std::vector<std::string_view> with_data;
  for (const MethodName& known : kMethodNames) {
    if (known.command != command) continue;
    if (known.name == method) return "";
    (known.needs_data ? with_data : plain).push_back(known.name);
  }
  return fmt::format("there is no method \"{}\"; use --method {}, or with data {}", method,
                     fmt::join(plain, " or "), fmt::join(with_data, " or "));
}

}  // namespace bitpress
