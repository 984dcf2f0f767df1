#include "io/file_kinds.h"

#include <algorithm>
#include <initializer_list>
#include <string>

#include "base/strings.h"

namespace bitpress {
namespace {

bool ends_with_any(std::string_view text, std::initializer_list<std::string_view> endings) {
  return std::any_of(endings.begin(), endings.end(),
                     [&](std::string_view ending) { return text.ends_with(ending); });
}

// Folders that hold exports for other runtimes, or training logs.
bool is_export_folder(std::string_view name) {
  return name == "onnx" || name == "openvino" || name == "coreml" || name == "original" ||
         name == "runs" || name == "__pycache__" || name.ends_with(".mlpackage") ||
         (name.starts_with("checkpoint-") && is_number(name.substr(11)));
}

}  // namespace

FileKind file_kind(std::string_view relative_path) {
  const std::string path = lower(relative_path);
  const std::vector<std::string_view> parts = split(path, '/');
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].starts_with('.')) return FileKind::Hidden;
    if (i + 1 < parts.size() && is_export_folder(parts[i])) return FileKind::OtherWeights;
  }
  const std::string_view name = parts.back();
  if (name.ends_with(".safetensors")) return FileKind::Safetensors;
  if (contains(name, ".safetensors.index.") && name.ends_with(".json")) return FileKind::Index;
  if (ends_with_any(name, {".bin", ".pt", ".pth", ".ckpt", ".pkl", ".pickle"})) {
    return FileKind::Pickle;
  }
  if (ends_with_any(name, {".index.json", ".onnx", ".onnx_data", ".gguf", ".h5", ".msgpack", ".ot",
                           ".tflite", ".mlmodel", ".pb", ".nemo"})) {
    return FileKind::OtherWeights;
  }
  return FileKind::Side;
}

}  // namespace bitpress
