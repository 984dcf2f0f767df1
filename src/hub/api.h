#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "bitpress/error.h"
#include "bitpress/run.h"
#include "hub/http.h"
#include "hub/names.h"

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

struct HubListing {
  std::string commit;
  std::vector<std::string> names;
  bool gated = false;
};

struct HubFile {
  std::string name;
  std::string etag;
  std::optional<uint64_t> size;
};

// The hub lists a file but will not serve it.
class FileRefused : public Error {
 public:
  using Error::Error;
};

// The hub does not accept the token, whatever is asked for.
class TokenRefused : public Error {
 public:
  using Error::Error;
};

// Told how many bytes of a file are on the disk.
using OnBytes = std::function<void(uint64_t)>;

// The hub's protocol for one repository. Retries what may pass, explains what will not, and lets
// no name through that could leave the cache. Any number of threads may share it.
class HubApi {
 public:
  HubApi(const HubSettings& settings, HubId id, const RunOptions& run);

  // Resolves the revision. Tries only once unless `patient`.
  HubListing list(bool patient);

  // These two ask for the listing's commit, and may throw FileRefused.
  HubFile describe(const HubListing& listing, const std::string& name);
  // Appends what `target` lacks of the file. Checking the content is left to the caller.
  void download(const HubListing& listing, const HubFile& file, const File& target,
                const OnBytes& on_bytes);

  // Fails for a file that the hub does not serve whole, so that nothing is fetched in vain.
  void check_downloadable(const HubFile& file) const;

  // Reads a part of a file whose size is known. May throw CannotStream.
  void read(const HubListing& listing, const HubFile& file, uint64_t offset, std::span<char> data);

  // Makes the calls in progress on other threads fail soon.
  void cancel() { cancelled_ = true; }
  // Sleeps, or fails once cancelled.
  void pause(double seconds) const;

 private:
  HttpResponse request_listing(const std::string& revision, int tries, std::string& body);
  HttpResponse request_rest(const HubListing& listing, const HubFile& file, const File& target,
                            const OnBytes& on_bytes);
  std::string file_url(const HubListing& listing, const std::string& name) const;
  // Waits before the next try, or returns false if there is to be none.
  bool back_off(const HttpResponse& response, int failures, int tries) const;

  // Fails if the cause lies with the user's token or rate limit, and not with the model.
  void check_account(const HttpResponse& response) const;
  [[noreturn]] void fail_listing(const HttpResponse& response);
  [[noreturn]] void fail_request(const HubListing& listing, const std::string& name,
                                 const HttpResponse& response) const;
  [[noreturn]] void fail_gated() const;
  [[noreturn]] void fail_unsafe(std::string_view what, const std::string& value) const;
  std::string token_advice() const;
  void report_wait() const;  // lets the caller stop the work

  const HubSettings& settings_;
  const RunOptions& run_;
  HubId id_;
  HttpClient http_;
  std::atomic<bool> cancelled_ = false;
  std::mutex mutex_;
  std::map<std::string, std::string> stores_;  // where each file's last read was redirected
};

}  // namespace bitpress
