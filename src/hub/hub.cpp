#include "hub/hub.h"

#include <memory>

#include "base/error.h"
#include "base/run.h"
#include "base/strings.h"
#include "containers/file_kinds.h"
#include "hub/fetch.h"

namespace bitpress {
namespace {

// The commit that the cache holds for the revision, provided that its weights are all there.
std::optional<std::string> cached_commit(const HubId& id, const HubCache& cache) {
  std::optional<std::string> commit = cache.commit_of(id.revision);
  if (!commit) return std::nullopt;
  const fs::path snapshot = cache.snapshot(*commit);
  try {
    choose_files(id.text(), cache.files(*commit),
                 [&](const std::string& name) { return snapshot / name; });
  } catch (const Error&) {
    return std::nullopt;
  }
  return commit;
}

Snapshot fetch(const HubId& id, const RunOptions& run, bool stream) {
  const HubSettings settings = HubSettings::from_environment();
  const HubCache cache(settings.cache, id.repo);
  const std::optional<std::string> cached = cached_commit(id, cache);
  if (settings.offline) {
    if (cached) return {cache.snapshot(*cached)};
    fail(
        "{}: no such local file or folder, and no complete copy in {}; to download or stream it, "
        "leave "
        "offline mode by unsetting HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE",
        id.text(), settings.cache.string());
  }

  const auto connection = std::make_shared<HubConnection>(settings, id, run);
  HubApi& api = connection->api;
  HubListing& listing = connection->listing;
  try {
    listing = api.list(/*patient=*/!cached);
  } catch (const TokenRefused& error) {
    if (!cached) throw;
    warn(run, fmt::format("{}. Using the cached commit {}", error.what(), cached->substr(0, 7)));
    return {cache.snapshot(*cached)};
  } catch (const Error&) {
    if (!cached) throw;
    warn(run, fmt::format("{}: {} gives no listing; using the cached commit {}", id.text(),
                          settings.endpoint, cached->substr(0, 7)));
    return {cache.snapshot(*cached)};
  }
  const std::vector<std::string> left =
      download_snapshot(id, listing, settings, api, cache, run, stream);
  if (!left.empty()) return {cache.snapshot(listing.commit), open_remote(connection, cache, left)};
  cache.set_commit(id.revision, listing.commit);  // last: until now, the old one serves offline
  return {cache.snapshot(listing.commit)};
}

}  // namespace

bool is_hub_id(std::string_view text) { return HubId::parse(text).has_value(); }

Snapshot fetch_from_hub(std::string_view id, const RunOptions& run, bool stream) {
  const std::optional<HubId> parsed = HubId::parse(id);
  if (!parsed) fail("{}: no such file or folder, and not a hub id (org/name[@revision])", id);
  try {
    return fetch(*parsed, serialized(run), stream);
  } catch (const fs::filesystem_error& error) {
    fail_file(error.path1(), "cannot keep {} here: {}; set HF_HUB_CACHE to a writable folder", id,
              error.code().message());
  }
}

Location locate(const std::string& model, const std::string& component, const RunOptions& run,
                bool stream) {
  Location location;
  if (fs::is_regular_file(model)) {
    location = locate_file(model);
  } else if (fs::is_directory(model)) {
    location = or_gguf_within(with_component(locate_folder(model), component));
  } else if (is_hub_id(model) && file_kind(model) != FileKind::Safetensors &&
             !is_gguf_name(model)) {
    Snapshot snapshot = fetch_from_hub(model, run, stream);
    location = with_component({.root = snapshot.folder,
                               .name = model.substr(0, model.find('@')),
                               .commit = snapshot.folder.filename().string(),
                               .remote = std::move(snapshot.remote)},
                              component);
  } else {
    fail_file(
        model,
        "no such file or folder; name a model folder, a .safetensors or .gguf file, or a hub id");
  }
  if (stream && location.commit.empty())
    warn(run, model + " is on this machine, so --stream has no effect");
  if (!component.empty() && !is_pipeline(location))
    fail_usage("--component needs a pipeline folder, and {} has no model_index.json", model);
  if (!component.empty() && location.weight_files.empty()) {
    fail_usage("{} has no component \"{}\" with safetensors weights; it has {}", model, component,
               list_some(components_of(location), 20));
  }
  return location;
}

}  // namespace bitpress
