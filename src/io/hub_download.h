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
void download_snapshot(const HubId& id, const HubListing& listing, const HubSettings& settings,
                       HubApi& api, const HubCache& cache, const RunOptions& run);

}  // namespace bitpress
