#include "calibrate/student.h"

#include "calibrate/grids.h"
#include "calibrate/tensor_file.h"

namespace bitpress {

bool Student::takes(const Job& job) {
  return has_free_scales(*job.layer.scheme) && job.layer.scheme->bits <= 4;
}

Student::Student(const Model& model, const std::vector<Jobs>& blocks) : device_(model.device()) {
  for (const Jobs& jobs : blocks) {
    auto& shelves = shelves_.emplace_back();
    for (const auto& [module, job] : jobs) {
      if (!takes(*job)) continue;
      const size_t groups = ceil_div(job->layer.cols, grid_of(job->layer).group);
      const Shelf& shelf = shelves[module] = {job, groups, fixed_bytes_, state_bytes_};
      fixed_bytes_ += 2 * shelf.scale_bytes() + shelf.step_words() * sizeof(float);
      state_bytes_ += Loaded::kParts * shelf.scale_bytes();
    }
  }
}

void Student::keep(const Block& block, const File& fixed, const File& state) const {
  for (const auto& [module, shelf] : shelves_[block.index]) {
    const Fitted& fitted = block.targets.at(module).fitted;
    if (!fitted.values) continue;
    const std::vector<float> values = device_.to_host(fitted.values);
    const std::vector<float> scales = device_.to_host(fitted.scales);
    const size_t cols = fitted.values.cols;
    const size_t group = grid_of(shelf.job->layer).group;
    std::vector<int8_t> steps(values.size());
    for (size_t i = 0; i < steps.size(); ++i) {
      const float scale = scales[i / cols * shelf.groups + i % cols / group];
      steps[i] = static_cast<int8_t>(kernels::round_even(values[i] / scale));
    }
    const uint64_t size = shelf.scale_bytes();
    fixed.write(shelf.fixed_at, scales.data(), size);
    write_tensor(device_, fixed, shelf.fixed_at + size, fitted.lows);
    fixed.write(shelf.fixed_at + 2 * size, steps.data(), steps.size());
    state.write(shelf.state_at + Loaded::kScales * size, scales.data(), size);
    write_tensor(device_, state, shelf.state_at + Loaded::kGains * size,
                 device_.filled(fitted.scales.rows, shelf.groups, 1));
  }
}

Student::Layers Student::load(size_t block, const File& fixed, const File* state,
                              bool wants_gradients) const {
  Layers layers;
  for (const auto& [module, shelf] : shelves_[block]) {
    float first_scale = 0;  // no scale that was kept is zero
    fixed.read(shelf.fixed_at, &first_scale, sizeof first_scale);
    if (first_scale == 0) continue;
    const Layer& shape = shelf.job->layer;
    const Tensor grids = read_tensor(device_, fixed, shelf.fixed_at, 2 * shape.rows, shelf.groups);
    Loaded& layer = layers[module] = {shelf.job, grids.slice(0, shape.rows),
                                      grids.slice(shape.rows, shape.rows)};
    if (state != nullptr) {
      layer.state =
          read_tensor(device_, *state, shelf.state_at, Loaded::kParts * shape.rows, shelf.groups);
    }
    const Tensor steps = read_tensor(device_, fixed, shelf.fixed_at + 2 * shelf.scale_bytes(), 1,
                                     shelf.step_words());
    const Tensor values = device_.allocate(shape.rows, shape.cols);
    device_.run(shape.rows,
                kernels::ScaleSteps{values, layer.state ? layer.part(Loaded::kScales) : layer.start,
                                    reinterpret_cast<const int8_t*>(steps.data), grid_of(shape)});
    layer.weight = Var(values, wants_gradients);
  }
  return layers;
}

void Student::save(size_t block, const Layers& layers, const File& state) const {
  for (const auto& [module, layer] : layers)
    write_tensor(device_, state, shelves_[block].at(module).state_at, layer.state);
}

}  // namespace bitpress
