#pragma once

#include <filesystem>

#include "bitpress/run.h"
#include "hub/api.h"
#include "hub/cache.h"
#include "hub/names.h"
#include "hub/settings.h"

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
