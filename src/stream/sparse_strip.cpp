#include "stream/worker.h"

#include <cstring>

#include "base/error.h"
#include "base/random.h"

namespace bitpress {
namespace {

using Storage = Sparsity::Storage;

bool store_row(const Layer& layer, size_t row, SparseRow& values, size_t size, Strip& stored) {
  std::byte* to = stored.at(0, row);
  const Storage storage = layer.sparsity->storage;
  if (storage == Storage::Slid) return values.store_slid(to);
  if (storage == Storage::Compressed)
    return values.store_compressed(to, stored.at(stored.fields().size() - 1, row));
  if (!layer.transposed) return values.store_dense(to);
  std::vector<std::byte> column(layer.cols * size);
  const bool valid = values.store_dense(column.data());
  for (size_t k = 0; k < layer.cols; ++k)
    std::memcpy(to + k * stored.stride(0), &column[k * size], size);
  return valid;
}

}  // namespace

void fail_not_finite(const Job& job) {
  const Weight& weight = *job.source.weight;
  fail_tensor(weight.path(), weight.name, "holds a NaN or an infinity; mend the source{}",
              job.tensor.empty() ? ", or keep the tensor with --ignore" : "");
}

void prune(const Plan& plan, const Layer& layer, size_t row, SparseRow& values) {
  if (plan.method->prune == nullptr) return values.prune_by_magnitude();
  plan.method->prune(values, derive_seed(derive_seed(plan.sparse->seed, layer.name), row));
}

void store_sparse(const Job& job, const Plan& plan, const Strip& dense, SparseRow& scratch,
                  Strip& stored) {
  const Layer& layer = job.layer;
  const SparseSettings& settings = *plan.sparse;
  const Weight& weight = *job.source.weight;
  const DType dtype = dense.fields()[0].dtype;
  scratch.reset(dtype, layer.cols, settings.run);
  for (size_t row = dense.first_row(); row < dense.end_row(); ++row) {
    if (!scratch.load(dense.at(0, row))) fail_not_finite(job);
    if (!settings.skip_prune && !settings.bitnet) prune(plan, layer, row, scratch);
    if (!store_row(layer, row, scratch, dtype_bytes(dtype), stored)) {
      fail_tensor(
          weight.path(), weight.name,
          "is not 2:{0} sparse: row {1} has a run of {0} with fewer than two zeros, so weights "
          "would be dropped; leave out --skip-prune, or name the pattern that it has",
          settings.run, row);
    }
  }
  stored.copy_scales(dense, dense.fields().size());
}

}  // namespace bitpress
