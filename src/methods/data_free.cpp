// The methods that need no data. The stream runs them, a few rows at a time.

#include <cmath>
#include <numeric>

#include "codecs/sparse_row.h"
#include "methods/methods.h"
#include "source/reader.h"

namespace bitpress {
namespace {

// The gain of the norm before a layer stands in for each input's energy. In real models that energy
// grows about as the gain does, not as its square.
std::vector<float> importance_from_norm(const Source& source, const Layer& layer) {
  const bool along_inputs = layer.transposed || !is_conv1d(layer.module(), source.family());
  const Weight* norm = source.norm_before(layer.module(), layer.cols);
  if (norm == nullptr || !along_inputs) return {};
  std::vector<float> importance = read_floats(as_tensor(*norm));
  const float offset = source.family().offset_norms ? 1 : 0;
  for (float& gain : importance) gain = std::abs(gain + offset);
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
                     .importance = importance_from_norm};

const Method kMagnitude{.command = "sparsify", .name = "magnitude"};

const Method kRandom{.command = "sparsify",
                     .name = "random",
                     .prune = [](SparseRow& row, uint64_t seed) { row.prune_at_random(seed); }};

}  // namespace bitpress
