#pragma once

#include <string>

#include "containers/checkpoint.h"

namespace bitpress {

// From the names under which a training script saved the tensors to those that runtimes look for.
class SavedNames {
 public:
  explicit SavedNames(const Checkpoint& checkpoint);

  std::string runtime_name(const std::string& saved) const;
  // Says what was renamed; empty if nothing was.
  const std::string& warning() const { return warning_; }
  // Set if the decoder was saved by itself, as `LlamaModel` is. Its modules have this prefix when a
  // class with a head loads it, and none otherwise.
  const std::string& optional_prefix() const { return optional_prefix_; }

 private:
  std::string outer_;    // to take off the start of every name
  std::string missing_;  // to put before the decoder's tensors
  std::string optional_prefix_;
  std::string warning_;
};

// Whether the config's `architectures` has a class whose name ends like this.
bool has_architecture(const Json& config, std::string_view ending);

}  // namespace bitpress
