#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace bitpress {

// Tells which of many names each of many patterns may match, so that not every pair is tried. It
// never leaves out a name that matches, but may give some that do not.
//
// A pattern is reduced to the runs of characters that a match must hold. The runs of all patterns
// go into one trie, and each name is walked through that once.
class NameIndex {
 public:
  struct Query {
    std::string_view text;
    bool is_regex = false;  // else a substring
  };

  NameIndex(const std::vector<std::string>& names, const std::vector<Query>& queries);

  // The places of the names that the query at this place may match, in order.
  std::vector<uint32_t> candidates(size_t query) const;

 private:
  using Node = uint32_t;

  Node add_run(std::string_view run);
  void find_runs(Node node, std::string_view rest, uint32_t name);

  std::unordered_map<uint64_t, Node> edges_;  // by parent and character
  // For each node that ends a run, the names that hold it. The root's empty run is in all.
  std::unordered_map<Node, std::vector<uint32_t>> holders_;
  std::vector<std::vector<std::vector<Node>>> runs_;  // by query, then by its alternatives
  std::vector<uint32_t> unindexed_;                   // the names that are not ASCII
};

}  // namespace bitpress
