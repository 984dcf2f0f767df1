#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "plan/method.h"

namespace bitpress {

// The settings of a run that needs data.
struct Calibration {
  std::filesystem::path text;  // empty: the model writes its own
  std::optional<int> samples;
  std::optional<int> context;
  std::optional<int> batch;  // these two are set for a method that follows a gradient
  std::optional<int> iters;
  std::optional<double> lr;
  std::optional<double> range_lr;
  uint64_t seed = 0;
  bool on_gpu = false;
  // The windows of `text`, once a CalibrationSet has read them. Copies share them: a pipe gives its
  // text once.
  std::shared_ptr<std::vector<int32_t>> ids = std::make_shared<std::vector<int32_t>>();

  // The ids as bytes. A fingerprint takes these, as they are all that the work sees of the file.
  std::string_view id_bytes() const;
  // Those that are set, under the names that AutoRound's manifest gives them.
  Json to_json() const;
};

}  // namespace bitpress
