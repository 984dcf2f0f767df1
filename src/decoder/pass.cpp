#include "decoder/pass.h"

#include <algorithm>

#include "codecs/codec.h"

namespace bitpress {
namespace {

// Copies `count` rows of each sequence.
void copy_of_each(Device& device, size_t sequences, size_t count, const Tensor& from,
                  size_t from_row, const Tensor& to, size_t to_row) {
  const auto rows_of = [&](const Tensor& all, size_t first) {
    return all.reshaped(all.size() / sequences).col_range(first * all.cols, count * all.cols);
  };
  device.copy(rows_of(from, from_row), rows_of(to, to_row));
}

Var round_inputs(Ops& ops, const Linear& linear, const Var& x) {
  if (!linear.scheme || linear.scheme->activations == Activations::Float) return x;
  const Scheme& scheme = *linear.scheme;
  if (scheme.codec != &kIntegerCodec && !is_fp8(scheme))
    return ops.round_in_small_groups(x, scheme.group_size, scheme.codec->levels(scheme),
                                     linear.input_scale);
  const size_t group =
      scheme.activations == Activations::PerGroup ? scheme.group_cols(x.cols()) : x.cols();
  return ops.round_activations(x, group, is_fp8(scheme), linear.input_scale);
}

Var product(Ops& ops, const Linear& linear, const Var& x) {
  if (linear.sparse) return linear.sparse->apply(x.value(), linear.bias);
  const Var inputs = round_inputs(ops, linear, x);
  if (!linear.weight) return ops.linear(inputs, linear.narrow, linear.bias);
  if (linear.lifted.size() == 0) return ops.linear(inputs, linear.weight, linear.bias);
  Device& device = ops.device();
  const Tensor lifted = device.allocate(x.rows(), linear.lifted.size());
  device.run(x.rows(), kernels::GatherColumns{lifted, inputs.value(), linear.lifted.data()});
  return ops.linear(lifted, linear.weight, linear.bias);
}

}  // namespace

Var apply(Ops& ops, const Linear& linear, const Var& x) {
  const Var output = product(ops, linear, x);
  return linear.cap == 0 ? output : ops.apply(Curve::soft_cap(linear.cap), output);
}

Var Pass::remembered(const std::string& key, const std::function<Var()>& compute) const {
  Var* place = memo ? memo(key) : nullptr;
  if (place != nullptr && *place) return *place;
  Var result = compute();
  if (place != nullptr && !is_stopped) *place = result;
  return result;
}

void Pass::show(const LayerInput& input) {
  if (!observer || is_stopped || observer(input)) return;
  is_stopped = true;
  ops.move_to(shape_device());
}

Var Pass::linear(const std::string& module, const Var& x, size_t outputs, const Var& added_to) {
  show({module, x, added_to});
  if (is_stopped) return ops.device().allocate(x.rows(), outputs);
  const Var output = apply(ops, weights.linear(module, outputs, x.cols()), x);
  return tap ? tap(module, output) : output;
}

Var Pass::norm(const std::string& module, const Var& x, NormKind kind, float offset, size_t width,
               bool has_bias) {
  if (width == 0) width = x.cols();
  return ops.normalize(x, weights.vector(module + ".weight", width, offset),
                       has_bias ? weights.vector(module + ".bias", width) : Tensor(), kind);
}

Var Pass::bare_norm(const Var& x, NormKind kind, size_t width) {
  return ops.normalize(x, ops.device().filled(1, width == 0 ? x.cols() : width, 1), {}, kind);
}

Var Pass::attend(const std::string& module, const Var& q, Var k, Var v, Attention how) {
  Device& device = ops.device();
  const auto cached = [&](const std::string& scale, Var x, Tensor BlockMemory::*member) {
    show({scale, x});
    if (weights.has(scale)) {  // the runtime's cache holds FP8
      x = ops.round_activations(x, x.cols(), true, weights.scalar(scale));
    }
    if (memory == nullptr) return x;
    Tensor& cache = memory->*member;
    if (!cache) cache = device.allocate(batch.sequences * memory->capacity, x.cols());
    copy_of_each(device, batch.sequences, batch.length, x.value(), 0, cache, batch.start);
    return Var(cache);
  };
  k = cached(module + ".k_scale", k, &BlockMemory::keys);
  v = cached(module + ".v_scale", v, &BlockMemory::values);
  how.length = batch.length;
  how.start = batch.start;
  return ops.attend(q, k, v, how);
}

Var Pass::convolve(const std::string& module, const Var& x, size_t width) {
  const Tensor& taps = weights.taps(module + ".weight", x.cols(), width);
  if (memory == nullptr || width == 1) return ops.convolve(x, taps, {}, batch.length);
  Device& device = ops.device();
  const size_t reach = width - 1;
  Tensor before = memory->recent_inputs;
  if (!before) before = device.filled(batch.sequences * reach, x.cols());
  const Tensor after = memory->recent_inputs = device.like(before);
  const size_t fresh = std::min(reach, batch.length);
  copy_of_each(device, batch.sequences, reach - fresh, before, fresh, after, 0);
  copy_of_each(device, batch.sequences, fresh, x.value(), batch.length - fresh, after,
               reach - fresh);
  return ops.convolve(x, taps, before, batch.length);
}

Tensor Pass::delta_memory(size_t rows, size_t cols) {
  if (memory != nullptr && memory->delta) return memory->delta;
  Tensor zeros = ops.device().filled(batch.sequences * rows, cols);
  if (memory != nullptr) memory->delta = zeros;
  return zeros;
}

}  // namespace bitpress
