#pragma once

#include <string>
#include <vector>

#include "plan/plan.h"
#include "plan/request.h"

namespace bitpress {

constexpr const char* kKeptForShape = "shape";  // the reason; a fallback counts these layers

// A matrix that could be compressed. Its layer has the scheme that it gets, if any.
struct Choice : Matrix {
  Role role;
  std::string reason;             // why it has no scheme
  bool names_group_size = false;  // for this layer, though the request does not

  void keep(std::string why) {
    layer.scheme.reset();
    reason = std::move(why);
  }
};

// Each matrix's scheme by its role, the recipe and the patterns, in the order of the source's
// weights. A tied head that is asked for comes last.
std::vector<Choice> choose_schemes(const Request& request, Plan& plan);

// Makes the choices fit the format: shapes, group sizes and fused layers. Refuses what cannot.
void fit_schemes(const Request& request, std::vector<Choice>& choices, Plan& plan);

}  // namespace bitpress
