#include "plan/calibration.h"

#include <cmath>

namespace bitpress {
std::string_view Calibration::id_bytes() const {
  return {reinterpret_cast<const char*>(ids->data()), ids->size() * sizeof(int32_t)};
}

Json Calibration::to_json() const {
  Json json = Json::object();
  const auto add = [&](const char* key, const auto& value) {
    if (value) json[key] = *value;
  };
  add("iters", iters);
  add("lr", lr);
  add("minmax_lr", range_lr);
  add("nsamples", samples);
  add("seqlen", context);
  add("batch_size", batch);
  if (seed != 0) json["seed"] = seed;
  return json;
}

}  // namespace bitpress
