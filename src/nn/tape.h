#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "device/device.h"

namespace bitpress {

// A tensor in a computation. Copies share the value and the gradient.
class Var {
 public:
  Var() = default;
  Var(Tensor value, bool wants_gradient = false)
      : value_(std::move(value)),
        gradient_(wants_gradient ? std::make_shared<Tensor>() : nullptr) {}

  explicit operator bool() const { return static_cast<bool>(value_); }
  const Tensor& value() const { return value_; }
  size_t rows() const { return value_.rows; }
  size_t cols() const { return value_.cols; }

  bool wants_gradient() const { return gradient_ != nullptr; }
  // Gives up the gradient, which is empty if nothing depended on this.
  Tensor take_gradient() const { return std::exchange(*gradient_, {}); }

 private:
  friend class Tape;

  Tensor value_;
  std::shared_ptr<Tensor> gradient_;
};

// Remembers each op that a gradient must pass back through. With no input that wants one, it holds
// nothing, and every value is freed after its last use.
class Tape {
 public:
  using Rule = std::function<void(const Tensor& upstream)>;

  explicit Tape(Device& device) : device_(&device) {}
  Tape(const Tape&) = delete;
  Device& device() const { return *device_; }
  void move_to(Device& device) { device_ = &device; }

  // An op's result. `rule` adds to the gradients of its inputs.
  Var record(Tensor value, bool any_input_wants_gradient, Rule rule);
  // Runs the rules from the last to the first, and forgets them.
  void backward(const Var& result, Tensor gradient);

  // For rules. These do nothing, or give an empty tensor, if `var` wants no gradient.
  void add_gradient(const Var& var, Tensor gradient);
  Tensor gradient_to_add_to(const Var& var);
  void add_product(const Var& var, Factor a, Factor b, Precision precision);

 private:
  struct Step {
    std::shared_ptr<Tensor> upstream;
    Rule rule;
  };

  Device* device_;
  std::vector<Step> steps_;
};

}  // namespace bitpress
