#pragma once

#include "hub/api.h"
#include "hub/cache.h"
#include "hub/hub.h"

namespace bitpress {

// A HubApi with all that it refers to, which remote files keep alive.
struct HubConnection {
  HubConnection(HubSettings its_settings, const HubId& id, RunOptions its_run)
      : settings(std::move(its_settings)), run(std::move(its_run)), api(settings, id, run) {}

  HubSettings settings;
  RunOptions run;
  HubApi api;
  HubListing listing;
};

// Safetensors files, to be read by range requests. Their headers are kept in the cache, as each of
// a cluster's tasks plans the whole model.
decltype(Snapshot::remote) open_remote(const std::shared_ptr<HubConnection>& hub,
                                       const HubCache& cache,
                                       const std::vector<std::string>& names);

}  // namespace bitpress
