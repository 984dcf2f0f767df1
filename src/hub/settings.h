#pragma once

#include <filesystem>
#include <string>

namespace bitpress {

// The settings that bitpress shares with huggingface_hub.
struct HubSettings {
  std::filesystem::path cache;  // absolute
  std::string endpoint;         // no trailing slash
  std::string token;            // may be empty
  std::string token_source;     // the variable or the file that holds it
  std::string ca_bundle;        // may be empty
  bool offline = false;
  int metadata_timeout = 10;  // seconds
  int download_timeout = 10;

  static HubSettings from_environment();
};

}  // namespace bitpress
