#include "io/fingerprint.h"

#include <xxhash.h>

#include "base/error.h"

namespace bitpress {

Fingerprint::Fingerprint() : state_(XXH3_createState(), XXH3_freeState) {
  XXH3_128bits_reset(state_.get());
}

void Fingerprint::add(std::string_view bytes) {
  const size_t size = bytes.size();
  XXH3_128bits_update(state_.get(), &size, sizeof size);
  XXH3_128bits_update(state_.get(), bytes.data(), size);
}

void Fingerprint::add_file(const fs::path& path) {
  add(fmt::format("{} {} {}", fs::canonical(path).string(), fs::file_size(path),
                  fs::last_write_time(path).time_since_epoch().count()));
}

void Fingerprint::add_file(const Location& location, const std::string& file) {
  if (location.commit.empty()) return add_file(location.root / file);
  add(fmt::format("{} {} {}", location.commit, file, location.size_of(file)));
}

void Fingerprint::add(const Checkpoint& checkpoint) {
  add(dump_json(checkpoint.config()));
  const Location& location = checkpoint.location();
  for (const File& shard : checkpoint.shards())
    add_file(location, shard.path().lexically_relative(location.root).string());
}

std::string Fingerprint::hex() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace bitpress
