#include "plan/calibration.h"

#include <cmath>

#include "base/error.h"

namespace bitpress {
namespace {

std::optional<int> choose_count(std::optional<int> flag, std::string_view name, const Json& recipe,
                                std::string_view key) {
  const std::optional<int64_t> value =
      flag ? std::optional<int64_t>(flag) : int_member(recipe, key);
  if (value && (*value < 1 || *value > 1 << 24))
    fail_usage("{} must be a number from 1 to {}",
               flag ? name : fmt::format("the recipe's \"{}\"", key), 1 << 24);
  return value;
}

void refuse_idle_flags(const CalibratedOptions& options, const std::string& method,
                       bool runs_model) {
  const auto refuse = [&](bool given, std::string_view flag, std::string_view users) {
    if (given)
      fail_usage("the method {} has no use for {}; leave it out, or choose --method {}", method,
                 flag, users);
  };
  refuse(!runs_model && !options.calibration.empty(), "--calibration", "best");
  refuse(!runs_model && options.samples, "--samples", "best");
  refuse(!runs_model && options.context, "--context", "best");
  const bool tunes = method == "signround" || method == "best";
  refuse(!tunes && options.batch, "--batch", "best");
  refuse(!tunes && options.iters, "--iters", "best");
  refuse(method != "signround" && options.lr, "--lr", "signround");
}

}  // namespace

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

std::optional<Calibration> read_calibration(const CalibratedOptions& options,
                                            const std::string& method, const Json& recipe,
                                            bool measures_cache) {
  const bool runs_model = needs_data(method) || measures_cache;
  refuse_idle_flags(options, method, runs_model);
  if (options.seed.value_or(0) < 0) fail_usage("--seed must not be negative");
  if (!runs_model) return std::nullopt;

  Calibration settings{.text = options.calibration,
                       .samples = choose_count(options.samples, "--samples", recipe, "nsamples"),
                       .context = choose_count(options.context, "--context", recipe, "seqlen"),
                       .seed = static_cast<uint64_t>(
                           options.seed ? *options.seed : int_member(recipe, "seed").value_or(0)),
                       .on_gpu = options.device.starts_with("cuda")};
  if (method != "signround" && method != "best") return settings;

  const bool is_signround = method == "signround";
  const Json& tuning = int_member(recipe, "iters") == 0 ? Json() : recipe;  // 0 says "no tuning"
  settings.iters =
      choose_count(options.iters, "--iters", tuning, "iters").value_or(is_signround ? 200 : 64);
  settings.batch =
      choose_count(options.batch, "--batch", recipe, "batch_size").value_or(is_signround ? 8 : 4);
  if (!is_signround) return settings;
  settings.lr = options.lr ? options.lr : number_member(recipe, "lr");
  if (!options.lr) settings.range_lr = number_member(recipe, "minmax_lr");
  for (const std::optional<double>& rate : {settings.lr, settings.range_lr}) {
    if (rate && !(*rate > 0 && *rate <= 1))
      fail_usage("a learning rate must be above 0 and at most 1, not {}", *rate);
  }
  return settings;
}

}  // namespace bitpress
