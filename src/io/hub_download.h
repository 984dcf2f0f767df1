#pragma once

#include <filesystem>

#include "bitpress/run.h"
#include "io/hub_api.h"
#include "io/hub_cache.h"
#include "io/hub_names.h"
#include "io/hub_settings.h"

namespace bitpress {

// Downloads what the cache lacks of the checkpoint in `listing`. Files join the snapshot only once
// all are whole, so an interrupted download never passes for a checkpoint. The callbacks of `run`
// are called from several threads at once.
//
// With `stream`, safetensors files are left on the hub, and their names are returned.
std::vector<std::string> download_snapshot(const HubId& id, const HubListing& listing,
                                           const HubSettings& settings, HubApi& api,
                                           const HubCache& cache, const RunOptions& run,
                                           bool stream);

}  // namespace bitpress
