#include "plan/plan.h"

#include "base/strings.h"

#include <algorithm>

namespace bitpress {

void Plan::warn_of_ignored_keys(const std::vector<std::string>& keys) {
  if (!keys.empty())
    warnings.push_back("these keys of the recipe have no effect: " + list_some(keys, 10));
}

void Plan::count_fallback(const std::string& what, uint64_t count) {
  auto known = std::find_if(fallbacks.begin(), fallbacks.end(),
                            [&](const Fallback& fallback) { return fallback.what == what; });
  if (known == fallbacks.end()) known = fallbacks.insert(known, {what, 0});
  known->count += count;
}

BitCounter Plan::count_bits() const {
  BitCounter counter(format);
  for (const Job& job : jobs) {
    if (job.action != Job::Action::Omit) counter.add(job.layer, job.role);
  }
  return counter;
}

uint64_t Plan::output_bytes() const {
  uint64_t bytes = 0;
  for (const OutputFile& file : files) bytes += file.size;
  return bytes;
}

Plan start_plan(const Source& source, std::string command) {
  source.require_decodable();
  Plan plan{
      .source = &source, .command = std::move(command), .config = source.checkpoint().config()};
  remove_manifest(plan.config);
  if (!source.checkpoint().warning().empty())
    plan.warnings.push_back(source.checkpoint().warning());
  if (!source.names().warning().empty()) plan.warnings.push_back(source.names().warning());
  return plan;
}

Job keep_in_float(const Weight& weight, std::string reason) {
  Matrix matrix = as_tensor(weight);
  Job::Action action = weight.is_encoded() ? Job::Action::Decode : Job::Action::Copy;
  // Scales for activations go with the scheme that they were measured for.
  if (weight.role.kind == Role::Kind::ActivationScale) action = Job::Action::Omit;
  return {action, std::move(matrix.layer), matrix.view, weight.role, std::move(reason)};
}

void describe(Plan& plan, Contents contents) {
  const Source& source = *plan.source;
  const Format& format = *plan.format;
  const Location& location = source.checkpoint().location();
  contents.method = plan.method_name();
  if (plan.method != nullptr) contents.rounding = plan.method->rounding;
  contents.source_name = location.name;
  contents.component = location.component;
  const bool any_asymmetric = std::any_of(plan.jobs.begin(), plan.jobs.end(), [](const Job& job) {
    return job.layer.scheme && !job.layer.scheme->symmetric;
  });

  std::map<std::string, size_t> uses;
  size_t most_uses = 0;
  for (Job& job : plan.jobs) {
    Layer& layer = job.layer;
    contents.fp8_kv_cache |= job.action == Job::Action::Measure;
    if (layer.scheme) {
      layer.layout = format.layout(*layer.scheme, any_asymmetric);
      contents.adaln_quantized |= job.role.kind == Role::Kind::AdaLn;
      const bool is_preferred =
          contents.preferred && same_rounding(*contents.preferred, *layer.scheme);
      if (const size_t count = is_preferred ? SIZE_MAX : ++uses[scheme_name(*layer.scheme)];
          count > most_uses) {
        most_uses = count;
        contents.scheme = *layer.scheme;
      }
    }
    const bool may_be_linear = job.role.is_linear_module() || job.role.kind == Role::Kind::Router;
    if (job.action == Job::Action::Omit || !(layer.scheme || may_be_linear)) continue;
    const bool is_head = job.role.kind == Role::Kind::Head;
    contents.entries.push_back({&layer, source.config_name(layer.module()),
                                job.source.weight->shard,
                                job.role.is_usual_in(format.traits().scope), is_head});
  }
  // The manifest must hold whichever class loads the model.
  const std::string& prefix = source.names().optional_prefix();
  const bool both_ways = !prefix.empty() && format.traits().has_runtimes;
  for (size_t i = 0, count = contents.entries.size(); both_ways && i < count; ++i) {
    Contents::Entry entry = contents.entries[i];
    entry.module = prefix + entry.module;
    if (!entry.is_head) contents.entries.push_back(std::move(entry));
  }
  plan.documents = format.describe(contents);
  if (auto in_config = plan.documents.extract("")) {
    plan.config["quantization_config"] = std::move(in_config.mapped());
  }
}

}  // namespace bitpress
