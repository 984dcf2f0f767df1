#pragma once

#include <filesystem>
#include <string_view>

#include "bitpress/run.h"

namespace bitpress {

// Whether `text` has the form org/name[@revision] or name[@revision].
bool is_hub_id(std::string_view text);

// Brings the checkpoint into the standard Hugging Face cache and returns its snapshot folder.
// Fetches the safetensors weights and the side files, but no other copy of the weights.
std::filesystem::path fetch_from_hub(std::string_view id, const RunOptions& run);

}  // namespace bitpress
