#include "nn/tape.h"

namespace bitpress {

Var Tape::record(Tensor value, bool any_input_wants_gradient, Rule rule) {
  Var result(std::move(value), any_input_wants_gradient);
  if (any_input_wants_gradient) steps_.push_back({result.gradient_, std::move(rule)});
  return result;
}

void Tape::backward(const Var& result, Tensor gradient) {
  add_gradient(result, std::move(gradient));
  for (; !steps_.empty(); steps_.pop_back()) {
    const Tensor upstream = std::exchange(*steps_.back().upstream, {});
    if (upstream) steps_.back().rule(upstream);
  }
}

void Tape::add_gradient(const Var& var, Tensor gradient) {
  if (!var.wants_gradient()) return;
  if (*var.gradient_) return device_->add_to(gradient_to_add_to(var), gradient);
  *var.gradient_ = std::move(gradient);
}

Tensor Tape::gradient_to_add_to(const Var& var) {
  if (!var.wants_gradient()) return {};
  Tensor& gradient = *var.gradient_;
  if (!gradient) {
    gradient = device_->filled(var.rows(), var.cols());
  } else if (gradient.owner.use_count() > 1) {  // a sum hands one tensor to both its terms
    gradient = device_->copy_of(gradient);
  }
  return gradient;
}

void Tape::add_product(const Var& var, Factor a, Factor b, Precision precision) {
  if (!var.wants_gradient()) return;
  const bool add = static_cast<bool>(*var.gradient_);
  if (!add) *var.gradient_ = device_->like(var.value());
  device_->multiply({gradient_to_add_to(var), a, b, add, 1, precision});
}

}  // namespace bitpress
