#include "io/hub.h"

#include <memory>
#include <mutex>

#include "base/error.h"
#include "base/run.h"
#include "io/hub_download.h"
#include "io/hub_files.h"

namespace bitpress {
namespace {

// The same options, with callbacks that threads may call at once.
RunOptions serialized(RunOptions run) {
  const auto guard = [mutex = std::make_shared<std::mutex>()](auto& callback) {
    if (!callback) return;
    callback = [mutex, inner = callback](const auto& event) {
      const std::lock_guard lock(*mutex);
      inner(event);
    };
  };
  guard(run.on_progress);
  guard(run.on_warning);
  return run;
}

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

fs::path fetch(const HubId& id, const RunOptions& run) {
  const HubSettings settings = HubSettings::from_environment();
  const HubCache cache(settings.cache, id.repo);
  const std::optional<std::string> cached = cached_commit(id, cache);
  if (settings.offline) {
    if (cached) return cache.snapshot(*cached);
    fail(
        "{}: no such local file or folder, and no complete copy in {}; to download it, leave "
        "offline mode by unsetting HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE",
        id.text(), settings.cache.string());
  }

  HubApi api(settings, id, run);
  HubListing listing;
  try {
    listing = api.list(/*patient=*/!cached);
  } catch (const Error&) {
    if (!cached) throw;
    warn(run, fmt::format("{}: {} gives no listing; using the cached commit {}", id.text(),
                          settings.endpoint, cached->substr(0, 7)));
    return cache.snapshot(*cached);
  }
  download_snapshot(id, listing, settings, api, cache, run);
  cache.set_commit(id.revision, listing.commit);  // last: until now, the old one serves offline
  return cache.snapshot(listing.commit);
}

}  // namespace

bool is_hub_id(std::string_view text) { return HubId::parse(text).has_value(); }

fs::path fetch_from_hub(std::string_view id, const RunOptions& run) {
  const std::optional<HubId> parsed = HubId::parse(id);
  if (!parsed) fail("{}: no such file or folder, and not a hub id (org/name[@revision])", id);
  try {
    return fetch(*parsed, serialized(run));
  } catch (const fs::filesystem_error& error) {
    fail_file(error.path1(), "cannot keep {} here: {}; set HF_HUB_CACHE to a writable folder", id,
              error.code().message());
  }
}

}  // namespace bitpress
