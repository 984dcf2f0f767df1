#pragma once

#include <string_view>

#include "base/file.h"

namespace bitpress {

// The hub's etag is the SHA-256 of a large file, and the git blob SHA-1 of any other.
bool is_hash_etag(std::string_view etag);

// Whether `file` holds the content that a hash etag stands for.
bool matches_etag(const File& file, std::string_view etag);

}  // namespace bitpress
