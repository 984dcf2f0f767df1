#include "api/inputs.h"

#include "base/error.h"

namespace bitpress {

void refuse_source_file(const Source& source, const fs::path& target) {
  for (const File& shard : source.checkpoint().shards()) {
    if (!shard.is_remote() && shard.is_at(target))
      fail_file(target, "is part of the source, which is never written; name another output");
  }
}

}  // namespace bitpress
