#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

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

}  // namespace bitpress
