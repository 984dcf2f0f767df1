#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "bitpress/run.h"
#include "containers/checkpoint.h"
#include "families/family.h"
#include "families/roles.h"
#include "formats/manifest.h"
#include "source/saved_names.h"

namespace bitpress {

// One of a model's tensors, however it is stored.
struct Weight : Layer {
  Role role;
  size_t shard = 0;
  std::vector<const StoredTensor*> stored;  // one for each of fields_of(*this)

  std::string saved_as;  // the name that the source's manifest knows, if `name` differs

  uint64_t stored_bytes() const;
  const std::filesystem::path& path() const { return stored.front()->file->path(); }
};

// A checkpoint as a list of weights, with every packed one checked against its manifest.
class Source {
 public:
  explicit Source(Location location);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  const Manifest& manifest() const { return manifest_; }
  const Manifest& overlay() const { return overlay_; }  // without its list of layers
  const Family& family() const { return family_; }
  const SavedNames& names() const { return names_; }
  DType dtype() const { return dtype_; }  // of the model's plain weights
  std::string format_name() const;

  const std::vector<Weight>& weights() const { return weights_; }  // in the order of the files
  const Weight* find(std::string_view name) const;

  // A module's name as configs and recipes have it.
  std::string config_name(const std::string& module) const {
    return module == "lm_head" ? module : family_.module_prefix + module;
  }
  // The norm whose output the module reads, if the model has one that is `cols` wide.
  const Weight* norm_before(const std::string& module, size_t cols) const;
  // The token embedding, if the model uses it as its head too.
  const Weight* tied_embedding() const;
  // Refuses what would be mistaken for a model's plain numbers: an adapter, codes that no manifest
  // explains, and shapes that the config contradicts.
  void require_decodable() const;

 private:
  void refuse_adapter() const;
  void refuse_slid_without_report() const;
  void add_weights(std::vector<Layer> layers);
  void check_padding() const;

  Checkpoint checkpoint_;
  Manifest manifest_, overlay_;
  Family family_;
  SavedNames names_;
  DType dtype_;
  std::vector<Weight> weights_;
  std::unordered_map<std::string_view, const Weight*> by_name_;
};

// Opens a MODEL argument. A pipeline needs its component, unless just one of them is compressed.
std::unique_ptr<Source> open_source(const std::string& model, const std::string& component,
                                    const RunOptions& run, bool stream = false);

}  // namespace bitpress
