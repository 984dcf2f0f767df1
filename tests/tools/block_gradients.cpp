// Writes the gradients of one block's linear weights, for tests/e2e/test_gradients.py.
//
// usage: block_gradients MODEL BLOCK FOLDER
//
// FOLDER holds one sequence's `input` and the output's gradient `upstream`, as raw F32. It gets a
// file for each layer, and `dinput`.

#include <iostream>

#include "base/error.h"
#include "engine/model.h"

namespace bitpress {
namespace {

void run(const std::string& name, size_t block, const fs::path& folder) {
  const std::unique_ptr<Device> device = open_device({});
  const std::unique_ptr<Source> source = open_source(name, "", {});
  const Model model(*source, *device);
  const auto read = [&](const char* file) {
    const std::string bytes = read_file(folder / file);
    Tensor tensor =
        device->allocate(bytes.size() / sizeof(float) / model.state_width(), model.state_width());
    device->upload(bytes.data(), tensor);
    return tensor;
  };

  std::map<std::string, Var> wanted{{"dinput", Var(read("input"), true)}};
  Weights weights = model.weights(block);
  for (const auto& [module, outline] : model.outline(block).linears()) {
    Var& weight = weights.linear(module, outline.weight.rows(), outline.weight.cols()).weight;
    wanted[module] = weight = Var(weight.value(), true);
  }
  Ops ops(*device);
  const Var input = wanted.at("dinput");
  ops.backward(model.run_block(block, {ops, weights, {1, input.rows()}}, input), read("upstream"));
  for (const auto& [file, var] : wanted) {
    const std::vector<float> values = device->to_host(var.take_gradient());
    write_file(folder / file,
               {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  }
}

}  // namespace
}  // namespace bitpress

int main(int argc, char** argv) {
  try {
    if (argc != 4) bitpress::fail_usage("usage: block_gradients MODEL BLOCK FOLDER");
    bitpress::run(argv[1], std::stoul(argv[2]), argv[3]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "block_gradients: " << error.what() << '\n';
    return 1;
  }
}
