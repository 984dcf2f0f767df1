#pragma once

#include <filesystem>

#include "source/source.h"

namespace bitpress {

// A GGUF output may lie beside the source's files, such as its splits, but not be one of them.
void refuse_source_file(const Source& source, const std::filesystem::path& target);

}  // namespace bitpress
