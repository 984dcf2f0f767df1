#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

// Tells the checkpoint in a folder that is overwritten from whatever else a user keeps there.

namespace bitpress {

// The files of the output that replaces it, or of the source that they are copied from.
struct NewFiles {
  std::filesystem::path folder;
  std::set<std::string> names;
};

// Files and the folders above them, by their paths within one folder. Each has a text that changes
// if the file is written or replaced.
using FileList = std::map<std::string, std::string>;

// Labels a finished file, so that a later run knows it as part of an output whatever its name.
void label_as_output(const std::filesystem::path& folder, const std::string& name);

// What is certainly part of the checkpoint in `folder`, or is not lost with it:
//   - its shards and index, and beside them the files that loaders know by name;
//   - files that bitpress wrote there, unchanged since;
//   - files that the new output has too, byte for byte.
FileList checkpoint_files(const std::filesystem::path& folder, const NewFiles& fresh);

// The other entries, sorted. A folder with nothing listed in it is one entry. If `folder` is itself
// a plain file, the one entry is "".
std::vector<std::string> entries_besides(const std::filesystem::path& folder, const FileList& list);

// Removes the files that are still as listed, and the folders that this empties. Gives the listed
// folders that remain.
FileList remove_listed(const std::filesystem::path& folder, const FileList& list);

std::string file_list_text(const FileList& list);
FileList parse_file_list(std::string_view text);

}  // namespace bitpress
