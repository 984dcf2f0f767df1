// The methods that need no data. The stream runs them, a few rows at a time.

#include <cmath>
#include <numeric>

#include "codecs/cast.h"
#include "codecs/mlx_mxfp4.h"
#include "codecs/sparse_row.h"
#include "methods/methods.h"
#include "source/reader.h"

namespace bitpress {
namespace {

// The mean square of each column over a module's first or last rows, relative to the median one.
// Empty if the module is not there, or has too few rows to tell.
std::vector<float> column_sizes(const Source& source, const std::string& module, size_t cols,
                                bool from_last_rows) {
  constexpr size_t kRows = 128;
  const Weight* weight = source.find(module + ".weight");
  if (weight == nullptr || weight->shape.size() != 2 || weight->cols != cols ||
      weight->rows < kRows || weight->is_encoded() || weight->transposed ||
      !is_float(weight->dtype))
    return {};
  const size_t first = from_last_rows ? weight->rows - kRows : 0;
  ViewReader reader;
  reader.open(TensorView::of(*weight), first + kRows);
  std::vector<float> sizes(cols);
  for (size_t row = first; row < first + kRows; row += kTileRows)
    add_column_squares(reader.floats(row, kTileRows), kTileRows, cols, sizes.data());
  if (!std::isfinite(max_magnitude(sizes.data(), cols))) return {};
  std::vector<float> sorted = sizes;
  std::ranges::nth_element(sorted, sorted.begin() + std::ssize(sorted) / 2);
  const float median = sorted[cols / 2];
  if (!std::isnormal(median)) return {};
  for (float& size : sizes) size = size / median + 0.01F;
  return sizes;
}

// x to the power of quarters / 4. Unlike std::pow, this gives the same bits on every machine.
float power(float x, int quarters) {
  const float root = std::sqrt(std::sqrt(x));
  float result = 1;
  for (int i = 0; i < std::abs(quarters); ++i) result *= root;
  return quarters < 0 ? 1 / result : result;
}

// The last norm's gain scales the head's inputs. And the head's largest columns meet inputs that
// are huge for every token.
std::vector<float> guess_for_head(const Source& source, const Weight& head) {
  std::vector<float> importance = column_sizes(source, head.module(), head.cols, false);
  importance.resize(head.cols, 1);
  const Weight* embedding = source.token_embedding();
  const DecoderStyle& style = source.family().style;
  const std::string module = embedding != nullptr ? embedding->module() : "";
  const Weight* norm =
      source.find(module.substr(0, module.rfind('.') + 1) + style.final_norm + ".weight");
  const bool has_gains = norm != nullptr && norm->shape == Shape{head.cols};
  const std::vector<float> gains =
      has_gains ? read_floats(as_tensor(*norm)) : std::vector<float>(head.cols, 1);
  const float offset = has_gains && source.family().offset_norms ? 1 : 0;
  for (size_t k = 0; k < head.cols; ++k) importance[k] *= (gains[k] + offset) * (gains[k] + offset);
  return importance;
}

// GGUF's types and MLX's.
bool packs_every_head(const Scheme& scheme) {
  return scheme.blocks != nullptr || scheme.codec == &kAffineCodec ||
         scheme.codec == &kMlxMxfp4Codec;
}

// Guesses each input's energy. It grows about as the gain of the norm before the layer does. And
// training leaves the strongest inputs small weights in v_proj and up_proj, and large ones in
// gate_proj. The powers were fitted to SmolLM2's activations.
std::vector<float> guess_importance(const Source& source, const Layer& layer) {
  const std::string module = layer.module();
  if (!layer.transposed && is_conv1d(module, source.family()))
    return {};  // groups run along outputs
  if (const Weight* weight = source.find(layer.name);
      weight != nullptr && layer.scheme && packs_every_head(*layer.scheme)) {
    const bool is_tied = weight->role.kind == Role::Kind::Embedding && source.head() == nullptr &&
                         weight == source.tied_embedding();
    if (is_tied || weight == source.head()) return guess_for_head(source, *weight);
  }
  std::vector<float> importance(layer.cols, 1);
  const Readers readers = readers_beside(module, source.family());
  const std::vector<float> values = column_sizes(source, readers.values, layer.cols, true);
  const std::vector<float> gates = column_sizes(source, readers.gates, layer.cols, false);
  const Weight* norm = source.norm_before(module, layer.cols);
  const std::vector<float> gains = norm ? read_floats(as_tensor(*norm)) : std::vector<float>();
  const float offset = source.family().offset_norms ? 1 : 0;
  for (size_t k = 0; k < layer.cols; ++k) {
    float factor = 1;
    if (!values.empty())
      factor = gates.empty() ? power(values[k], -7) : power(gates[k], 12) * power(values[k], -15);
    importance[k] = std::clamp(factor, 0.125F, 64.0F);
    if (norm) importance[k] *= power(std::abs(gains[k] + offset), gates.empty() ? 5 : 2);
  }
  const double mean =
      std::accumulate(importance.begin(), importance.end(), 0.0) / importance.size();
  if (!std::isnormal(mean)) return {};
  for (float& value : importance) value = static_cast<float>(value / mean + 0.02);
  return importance;
}

}  // namespace

const Method kRtn{.command = "quantize", .name = "rtn", .rounding = Rounding::Plain};

const Method kSearch{.command = "quantize",
                     .name = "search",
                     .effort = Effort::Search,
                     .importance = guess_importance};

const Method kFastFromFile{.command = "quantize",
                           .name = "fast",
                           .effort = Effort::Thorough,
                           .importance = guess_importance};

const Method kMagnitude{.command = "sparsify", .name = "magnitude"};

const Method kRandom{.command = "sparsify",
                     .name = "random",
                     .prune = [](SparseRow& row, uint64_t seed) { row.prune_at_random(seed); }};

}  // namespace bitpress
