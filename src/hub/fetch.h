#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "bitpress/run.h"
#include "hub/api.h"
#include "hub/cache.h"
#include "hub/hub.h"
#include "hub/names.h"

namespace bitpress {

// Gives a local copy of the repository's file of this name.
using LocateFile = std::function<std::filesystem::path(const std::string&)>;

// Picks the files that make up the checkpoint from a repository's `names`: the weights first, with
// their indexes, then the side files. Only indexes are located. Fails, naming `id`, unless there
// is a whole set of safetensors weights.
std::vector<std::string> choose_files(const std::string& id, const std::vector<std::string>& names,
                                      const LocateFile& locate);

// Whether the checkpoint is of use without this file: a side file other than config and tokenizer.
bool is_dispensable(const std::string& name);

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
