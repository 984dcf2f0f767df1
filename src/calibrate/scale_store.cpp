#include "calibrate/scale_store.h"

#include "calibrate/grids.h"
#include "calibrate/tensor_file.h"

namespace bitpress {

bool ScaleStore::takes(const Job& job) {
  return has_free_scales(*job.layer.scheme) && job.layer.scheme->bits <= 4;
}

ScaleStore::ScaleStore(const Model& model, const std::vector<Jobs>& blocks)
    : device_(model.device()) {
  for (const Jobs& jobs : blocks) {
    auto& of_block = offsets_.emplace_back();
    for (const auto& [module, job] : jobs) {
      if (!takes(*job)) continue;
      const size_t groups = ceil_div(job->layer.cols, grid_of(job->layer).group);
      const Offsets& offsets = of_block[module] = {job, groups, fixed_bytes_, state_bytes_};
      fixed_bytes_ += 2 * offsets.scale_bytes() + offsets.step_words() * sizeof(float);
      state_bytes_ += Loaded::kParts * offsets.scale_bytes();
    }
  }
}

void ScaleStore::keep(const Block& block, const File& fixed, const File& state) const {
  for (const auto& [module, offsets] : offsets_[block.index]) {
    const Fitted& fitted = block.targets.at(module).fitted;
    if (!fitted.values) continue;
    const std::vector<float> values = device_.to_host(fitted.values);
    const std::vector<float> scales = device_.to_host(fitted.scales);
    const size_t cols = fitted.values.cols;
    const size_t group = grid_of(offsets.job->layer).group;
    std::vector<int8_t> steps(values.size());
    for (size_t i = 0; i < steps.size(); ++i) {
      const float scale = scales[i / cols * offsets.groups + i % cols / group];
      steps[i] = static_cast<int8_t>(kernels::round_even(values[i] / scale));
    }
    const uint64_t size = offsets.scale_bytes();
    fixed.write(offsets.fixed_at, scales.data(), size);
    write_tensor(device_, fixed, offsets.fixed_at + size, fitted.lows);
    fixed.write(offsets.fixed_at + 2 * size, steps.data(), steps.size());
    state.write(offsets.state_at + Loaded::kScales * size, scales.data(), size);
    write_tensor(device_, state, offsets.state_at + Loaded::kGains * size,
                 device_.filled(fitted.scales.rows, offsets.groups, 1));
  }
}

ScaleStore::Layers ScaleStore::load(size_t block, const File& fixed, const File* state,
                                    bool wants_gradients) const {
  Layers layers;
  for (const auto& [module, offsets] : offsets_[block]) {
    float first_scale = 0;  // no scale that was kept is zero
    fixed.read(offsets.fixed_at, &first_scale, sizeof first_scale);
    if (first_scale == 0) continue;
    const Layer& shape = offsets.job->layer;
    const Tensor grids =
        read_tensor(device_, fixed, offsets.fixed_at, 2 * shape.rows, offsets.groups);
    Loaded& layer = layers[module] = {offsets.job, grids.slice(0, shape.rows),
                                      grids.slice(shape.rows, shape.rows)};
    if (state != nullptr) {
      layer.state = read_tensor(device_, *state, offsets.state_at, Loaded::kParts * shape.rows,
                                offsets.groups);
    }
    const Tensor steps = read_tensor(device_, fixed, offsets.fixed_at + 2 * offsets.scale_bytes(),
                                     1, offsets.step_words());
    const Tensor values = device_.allocate(shape.rows, shape.cols);
    device_.run(shape.rows,
                kernels::ScaleSteps{values, layer.state ? layer.part(Loaded::kScales) : layer.start,
                                    reinterpret_cast<const int8_t*>(steps.data), grid_of(shape)});
    layer.weight = Var(values, wants_gradients);
  }
  return layers;
}

void ScaleStore::save(size_t block, const Layers& layers, const File& state) const {
  for (const auto& [module, layer] : layers)
    write_tensor(device_, state, offsets_[block].at(module).state_at, layer.state);
}

}  // namespace bitpress
