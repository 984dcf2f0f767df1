#include "bitpress/inspect.h"

#include <algorithm>

#include "api/tally.h"
#include "base/run.h"
#include "hub/hub.h"
#include "source/source.h"

namespace bitpress {
namespace {

// Why no runtime takes the checkpoint as it is; empty if nothing stands in the way.
std::string fault_of(const Source& source) {
  try {
    source.require_decodable();
  } catch (const Error& error) {
    return error.what();
  }
  return source.names().warning().empty() ? "" : "not until its " + source.names().warning();
}

}  // namespace

Inspection inspect_source(const Source& source) {
  Inspection result{.format = source.format_name(),
                    .model_type = source.family().model_type,
                    .component = source.checkpoint().location().component,
                    .shards = source.checkpoint().shards().size()};
  std::map<std::string, Inspection::Group> groups;
  std::vector<const Layer*> layers;
  BitCounter counter(source.manifest().format);
  for (const Weight& weight : source.weights()) {
    std::string detail = storage_name(weight);
    layers.push_back(&weight);
    if (!weight.layout && !weight.sparsity) {
      detail += fmt::format(" ({})", weight.role.name());
    }
    Inspection::Group& group = groups.try_emplace(detail, Inspection::Group{detail}).first->second;
    ++group.tensors;
    group.parameters += element_count(weight.shape);
    group.bytes += weight.stored_bytes();
    counter.add(weight, weight.role);
  }
  for (auto& entry : groups) {
    result.parameters += entry.second.parameters;
    result.tensor_bytes += entry.second.bytes;
    result.groups.push_back(std::move(entry.second));
  }
  std::stable_sort(result.groups.begin(), result.groups.end(),
                   [](const auto& a, const auto& b) { return a.parameters > b.parameters; });
  result.bits_per_weight = counter.bits_per_weight();
  const std::string fault = fault_of(source);
  result.runtimes =
      claims_for(source, source.manifest().format, layers, source.checkpoint().config(),
                 fault.empty() ? missing_tensors(source) : std::vector<std::string>())
          .runtimes;
  if (!fault.empty()) {
    for (RuntimeSupport& runtime : result.runtimes) runtime = {runtime.name, false, fault};
  }
  return result;
}

Inspection inspect(const std::string& model, const InspectOptions& options) {
  return with_file_errors([&] {
    const bool stream = !fs::exists(model);  // a hub id's weights stay on the hub
    try {
      return inspect_source(*open_source(model, options.component, options, stream));
    } catch (const CannotStream&) {
      warn(options, model + ": the server gives only whole files, so the weights are downloaded");
      return inspect_source(*open_source(model, options.component, options));
    }
  });
}

}  // namespace bitpress
