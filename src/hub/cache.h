#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace bitpress {

// One repository's part of the cache that huggingface_hub keeps:
//
//   .locks/models--org--name/ETAG.lock
//   models--org--name/refs/REVISION             the commit
//                     blobs/ETAG                ETAG.incomplete until it is whole
//                     snapshots/COMMIT/NAME     a relative link to the blob
//                     .refused/COMMIT/NAME      the endpoint that would not serve it; ours alone
//                     .heads/COMMIT/NAME.head   a streamed file's size and header; ours too
//
// Folders appear only when something is written. Names must have passed hub_names.h.
class HubCache {
 public:
  using Path = std::filesystem::path;

  HubCache(const Path& root, const std::string& repo);

  Path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  Path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  Path partial_blob(const std::string& etag) const { return blob(etag + ".incomplete"); }

  // The commit that `revision` last stood for.
  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;

  // The files of a snapshot, which may be partial or absent. Broken links do not count.
  std::vector<std::string> files(const std::string& commit) const;
  void link(const std::string& commit, const std::string& name, const std::string& etag) const;

  // Makes the folder for blobs, and opens the file whose lock guards this one.
  File prepare_blob(const std::string& etag) const;

  // Not huggingface_hub's .no_exist, which would hide the file from it under any endpoint.
  bool was_refused(const std::string& commit, const std::string& name,
                   const std::string& endpoint) const;
  void mark_refused(const std::string& commit, const std::string& name,
                    const std::string& endpoint) const;

  // Empty if there is none.
  std::string head(const std::string& commit, const std::string& name) const;
  void set_head(const std::string& commit, const std::string& name, std::string_view head) const;

 private:
  Path folder_;
  Path locks_;
};

// The hub's etag is the SHA-256 of a large file, and the git blob SHA-1 of any other.
bool is_hash_etag(std::string_view etag);

// Whether `file` holds the content that a hash etag stands for.
bool matches_etag(const File& file, std::string_view etag);

}  // namespace bitpress
