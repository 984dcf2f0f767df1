#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bitpress/compress.h"
#include "formats/format.h"
#include "formats/slidesparse.h"
#include "plan/calibration.h"
#include "plan/pattern.h"

namespace bitpress {

// What `quantize` was asked for: the flags over the recipe over the defaults. Needs no model.
struct Request {
  const Format* format = nullptr;
  std::string method;
  Recipe recipe;  // without a recipe file, one that gives every layer the default scheme
  std::vector<Pattern> ignore;
  std::vector<Pattern> include;
  bool names_group_size = false;
  bool quantize_adaln = false;
  bool fp8_kv_cache = false;
  std::optional<Calibration> calibration;

  // From the flags.
  std::optional<NamedScheme> scheme;
  std::optional<int> bits;
  std::optional<int> group_size;
  bool asym = false;

  // A recipe's scheme after the flags; a usage error if the format cannot hold it.
  Scheme with_flags(Scheme from_recipe) const;
};

Request read_request(const QuantizeOptions& options);
SparseSettings read_request(const SparsifyOptions& options);

}  // namespace bitpress
