#include "methods/methods.h"

namespace bitpress {

std::span<const Method* const> all_methods() {
  static constexpr const Method* kMethods[] = {
      &kSearch,    &kRtn,    &kFast,  &kGptq,      &kSignRound,  &kBestRounding,  //
      &kMagnitude, &kRandom, &kWanda, &kSparseGpt, &kBestPruning};
  return kMethods;
}

const Method* find_method(std::string_view command, std::string_view name) {
  for (const Method* method : all_methods()) {
    if ((command.empty() || method->command == command) && (name.empty() || method->name == name))
      return method;
  }
  return nullptr;
}

}  // namespace bitpress
