#pragma once

#include <filesystem>
#include <map>
#include <string_view>

#include "bitpress/error.h"
#include "bitpress/run.h"
#include "containers/location.h"

namespace bitpress {

constexpr size_t kHubConnections = 8;

// A commit's folder in the standard Hugging Face cache.
struct Snapshot {
  std::filesystem::path folder;
  std::map<std::string, std::shared_ptr<const RemoteFile>> remote;  // files that it lacks
};

// The server gives only whole files, so none can be streamed.
class CannotStream : public Error {
 public:
  using Error::Error;
};

// Whether `text` has the form org/name[@revision] or name[@revision].
bool is_hub_id(std::string_view text);

// Resolves a MODEL argument: a folder, a file or a hub id. Of the last it fetches the side files
// and, unless they are to be streamed, the safetensors weights; but no other copy of the weights.
Location locate(const std::string& model, const std::string& component, const RunOptions& run,
                bool stream = false);

}  // namespace bitpress
