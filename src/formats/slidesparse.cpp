#include "formats/slidesparse.h"

#include <unordered_map>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress {
namespace {

using Storage = Sparsity::Storage;

Json pattern_json(size_t run) {
  const size_t slid_run = Sparsity{run}.slid_run();
  return {{"Z", 2},
          {"L", run},
          {"N", run / 2},
          {"window_size", 4},
          {"stride", 2},
          {"num_windows", run / 2 - 1},
          {"expand_ratio", static_cast<double>(slid_run) / run},
          {"in_group_size", run},
          {"out_group_size", slid_run}};
}

// The last two are ours, and appear only when they matter.
void add_settings(const SparseSettings& settings, Json& object) {
  object["mode"] = settings.mode;
  object["skip_prune"] = settings.skip_prune;
  object["skip_slide"] = settings.skip_slide;
  object["skip_compress"] = !settings.compress;
  if (settings.records_seed) object["seed"] = settings.seed;
  if (!settings.scheme.empty()) object["scheme"] = settings.scheme;
}

Json layer_result(const SparseSettings& settings, const Layer& layer) {
  const Sparsity& sparsity = *layer.sparsity;
  const std::vector<Field> fields = fields_of(layer);
  const Shape shape{layer.rows, layer.cols};
  Json stages = Json::array();
  if (!settings.skip_prune) {
    Json stage{{"name", settings.bitnet ? "quant_prune" : "prune"}, {"shape", shape}};
    if (settings.bitnet) stage["output_dtype"] = "int8";
    stage["ZL_valid"] = true;
    stage["ZL_valid_ratio"] = 1.0;
    stages.push_back(std::move(stage));
  }
  if (sparsity.storage == Storage::Slid) {
    const size_t slid_cols = sparsity.slid_cols(layer.cols);
    stages.push_back({{"name", "slide"},
                      {"shape", fields[0].shape},
                      {"2to4_valid", true},
                      {"2to4_violation_ratio", 0.0},
                      {"slide_metadata",
                       {{"original_k", layer.cols},
                        {"padded_k", round_up(layer.cols, sparsity.run)},
                        {"output_k", slid_cols},
                        {"expand_ratio", static_cast<double>(slid_cols) / layer.cols},
                        {"config", pattern_json(sparsity.run)}}}});
  } else if (sparsity.storage == Storage::Compressed) {
    stages.push_back({{"name", "compress_portable"},
                      {"values_shape", fields[0].shape},
                      {"positions_shape", fields.back().shape}});
  }
  return {
      {"original_shape", shape}, {"final_shape", fields[0].shape}, {"stages", std::move(stages)}};
}

// Fills the empty lists of layers in a report's text. As one tree, a large MoE's would take a
// gigabyte.
std::string with_layers(std::string_view outline, const SparseSettings& settings,
                        const std::vector<SparseShard>& shards) {
  constexpr std::string_view kList = "\n      \"layers\": [";
  constexpr std::string_view kNewLine = "\n        ";
  constexpr size_t kAmpleEntry = 2048;
  size_t size = outline.size();
  for (const SparseShard& shard : shards) size += shard.layers.size() * kAmpleEntry;
  std::string text;
  text.reserve(size);
  for (const SparseShard& shard : shards) {
    const size_t inside = outline.find(kList) + kList.size();
    text += outline.substr(0, inside);
    outline.remove_prefix(inside);
    for (const Layer* layer : shard.layers) {
      const Json entry{{"key", layer->name}, {"result", layer_result(settings, *layer)}};
      text += kNewLine;
      for (const char c : dump_json(entry)) text += c == '\n' ? kNewLine : std::string_view(&c, 1);
      text += layer == shard.layers.back() ? "\n      " : ",";
    }
  }
  text += outline;
  return text;
}

bool has_stage(const Json& entry, std::string_view name) {
  const Json& stages = member(member(entry, "result"), "stages");
  return std::any_of(stages.begin(), stages.end(),
                     [&](const Json& stage) { return member(stage, "name") == name; });
}

template <class Visit>
void each_layer(const Json& report, const Visit& visit) {
  for (const Json& file : member(report, "files")) {
    for (const Json& entry : member(file, "layers"))
      visit(string_member(entry, "key").value_or(""), entry);
  }
}

Storage storage_of(const Json& entry) {
  if (has_stage(entry, "compress_portable")) return Storage::Compressed;
  if (has_stage(entry, "compress_fake")) return Storage::SlidPairs;
  return has_stage(entry, "slide") ? Storage::Slid : Storage::Dense;
}

void restore_shape(const Json& entry, Layer& layer) {
  const Json& shape = member(member(entry, "result"), "original_shape");
  if (layer.shape.size() != 2 || !shape.is_array() || shape.size() != 2 ||
      !shape[1].is_number_unsigned() || shape[1] > 4 * layer.cols) {
    fail("{} is {}, which its original_shape {} cannot have become", layer.name,
         format_shape(layer.shape), shape.dump());
  }
  layer.cols = layer.shape[1] = shape[1].get<size_t>();
}

// The fork slides every 8-bit layer of a compressed-tensors checkpoint, and compresses it at load.
RuntimeSupport in_slidesparse_fork(const Format* format, Layers layers) {
  RuntimeSupport fork{"SlideSparse's vLLM fork"};
  for (const Layer* layer : layers) {
    if (!layer->sparsity) {
      fork.note = fmt::format("it needs every quantized layer slid, and {} is not", layer->name);
    } else if (layer->sparsity->storage != Sparsity::Storage::Slid) {
      fork.note = "it takes slid weights, not compressed ones";
    } else if (format != &compressed_tensors_format() || !layer->scheme ||
               layer->scheme->activations != Activations::PerToken) {
      fork.note = "it needs --scheme W8A8 or FP8_DYNAMIC";
    } else if (layer->rows % 32 != 0 || !experts_of(layer->name).empty()) {
      fork.note = fmt::format("its kernels do not take {}", layer->name);
    }
    if (!fork.note.empty()) return fork;
  }
  return {fork.name,
          true,
          fmt::format("with USE_CUSPARSELT=1 and SPARSITY=2_{}", layers[0]->sparsity->run),
          {1}};
}

class SlideSparse : public Format {
 public:
  SlideSparse() : Format({.name = "slidesparse"}) {}

  bool claims(const Json& manifest) const override { return is_sparse_manifest(manifest); }
  KeyGuide keys() const override { return {}; }
  Recipe read_recipe(const Json& /*manifest*/) const override {
    fail("is a recipe for `bitpress sparsify`");
  }

  // The layers that the report lists get their sparsity and their dense shapes.
  std::vector<Layer> find_layers(const Json& report, const Stored& stored) const override {
    std::vector<Layer> layers = stored.beneath;
    std::unordered_map<std::string, size_t> known;
    for (size_t i = 0; i < layers.size(); ++i) known.emplace(layers[i].name, i);
    const SparseSettings settings = read_sparse_settings(report);
    each_layer(report, [&](const std::string& key, const Json& entry) {
      const StoredTensor& tensor = stored.checkpoint.require(key, "the model");
      const Storage storage = storage_of(entry);
      // cuSPARSELt's own compression is opaque, and is refused when it is to be decoded.
      if (has_stage(entry, "compress") || (storage == Storage::Dense && settings.skip_prune))
        return;
      if (known.emplace(key, layers.size()).second) {
        // The original leaves config.json as it was when it makes a model ternary.
        const Scheme ternary{.codec = tensor.dtype == DType::I8 ? &kIntegerCodec : &kFp8Codec,
                             .bits = 8,
                             .group_size = kPerRow,
                             .activations = Activations::PerToken};
        layers.push_back(has_stage(entry, "quant_prune")
                             ? stored.byte_layer(tensor, ternary, "_scale")
                             : plain_layer(tensor));
      }
      Layer& layer = layers[known.at(key)];
      if (layer.scheme && storage != Storage::Dense && layer.scheme->group_size != kPerRow) {
        fail("{} was slid without its groups' scales, so it is damaged; start from its source",
             key);
      }
      if (storage != Storage::Dense) restore_shape(entry, layer);
      layer.sparsity = {settings.run, storage};
    });
    return layers;
  }

  Support in_transformers(const Layer& /*layer*/) const override {
    return {Support::Level::No, "it needs --skip-slide, or `bitpress dequantize`"};
  }
  Support in_vllm(const Layer& layer) const override { return in_transformers(layer); }
  std::vector<RuntimeSupport> own_runtimes(const Format* beneath, Layers encoded) const override {
    return {in_slidesparse_fork(beneath, encoded)};
  }
};

}  // namespace

Sparsity SparseSettings::sparsity() const {
  return {run, compress ? Storage::Compressed : skip_slide ? Storage::Dense : Storage::Slid};
}

bool is_sparse_manifest(const Json& manifest) {
  return !member(manifest, "L").is_null() || !member(member(manifest, "config"), "L").is_null();
}

SparseSettings read_sparse_settings(const Json& manifest) {
  const bool is_report = member(manifest, "L").is_null();
  const Json& pattern = is_report ? member(manifest, "config") : manifest;
  const Json& flags = is_report ? manifest : member(manifest, "extra");
  check_spelling(manifest, {"config", "extra", "files"});
  if (!flags.is_null())
    check_spelling(
        flags, {"mode", "skip_prune", "skip_slide", "skip_compress", "bitnet", "seed", "scheme"});
  const int64_t zeros = size_member(pattern, "Z").value_or(2);
  if (zeros != 2) fail("Z is {}, but only two zeros in each run can slide to 2:4", zeros);
  SparseSettings settings{
      .run = parse_pattern(fmt::format("2:{}", int_member(pattern, "L").value_or(0))),
      .mode = lower(string_member(flags, "mode").value_or("")),
      .skip_prune = bool_member(flags, "skip_prune").value_or(false),
      .skip_slide = bool_member(flags, "skip_slide").value_or(false),
      .compress = !bool_member(flags, "skip_compress").value_or(true),
      .bitnet = bool_member(flags, "bitnet").value_or(false),
      .seed = static_cast<uint64_t>(int_member(flags, "seed").value_or(0)),
      .scheme = string_member(flags, "scheme").value_or("")};
  const std::string sizes =
      "Z L N window_size stride num_windows expand_ratio in_group_size out_group_size";
  const std::string choices = "mode skip_prune skip_slide skip_compress bitnet seed scheme";
  const KeyGuide report{choices +
                            " input_dir output_dir use_real_cusparselt files "
                            "total_layers_processed total_layers_skipped elapsed_time",
                        {{"config", {sizes}}}};
  settings.ignored_keys =
      unknown_keys(manifest, is_report ? report : KeyGuide{sizes, {{"extra", {choices}}}});
  if (!member(manifest, "files").is_null()) settings.keys.emplace();
  each_layer(manifest, [&](const std::string& key, const Json& entry) {
    settings.keys->push_back(key);
    settings.bitnet |= has_stage(entry, "quant_prune");
  });
  return settings;
}

Manifest find_sparse_manifest(const Location& location) {
  Manifest manifest{.path = location.folder() / kSparseReportFile};
  if (fs::exists(location.folder() / kSparseConfigFile)) {
    if (!fs::exists(manifest.path))
      fail_file(
          manifest.path,
          "is missing, and only it records which layers were slid from which shapes; restore it");
    for (const std::string_view name : {kSparseConfigFile, kSparseReportFile})
      manifest.files.push_back(location.in_folder(std::string(name)));
  }
  if (fs::exists(manifest.path))
    manifest.json = parse_json(read_file(manifest.path), manifest.path);
  if (is_sparse_manifest(manifest.json)) manifest.format = &slidesparse_format();
  return manifest;
}

const Format& slidesparse_format() {
  static const SlideSparse format;
  return format;
}

std::vector<OutputFile> sparse_manifests(const SparseSettings& settings, const std::string& input,
                                         const std::string& output,
                                         const std::vector<SparseShard>& shards) {
  Json report{{"input_dir", input}, {"output_dir", output}, {"config", pattern_json(settings.run)}};
  add_settings(settings, report);
  report["use_real_cusparselt"] =
      !settings.compress;  // as the original has it when it does not compress
  Json files = Json::array();
  size_t processed = 0;
  size_t skipped = 0;
  for (const SparseShard& shard : shards) {
    files.push_back({{"file", shard.file}, {"layers", Json::array()}, {"skipped", shard.skipped}});
    processed += shard.layers.size();
    skipped += shard.skipped.size();
  }
  report["files"] = std::move(files);
  report["total_layers_processed"] = processed;
  report["total_layers_skipped"] = skipped;
  report["elapsed_time"] = std::string(kClockWidth - 2, '0');  // as wide as the number will be

  Json config = pattern_json(settings.run);
  add_settings(settings, config["extra"]);
  if (settings.bitnet) config["extra"]["bitnet"] = true;

  std::vector<OutputFile> both(2);
  both[0] = {.name = std::string(kSparseReportFile),
             .head = with_layers(dump_json(report), settings, shards)};
  both[0].clock_at = both[0].head.rfind('"') + 1 - kClockWidth;
  both[1] = {.name = std::string(kSparseConfigFile), .head = dump_json(config)};
  return both;
}

}  // namespace bitpress
