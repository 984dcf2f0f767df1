#include "containers/foreign_formats.h"

#include "base/error.h"
#include "base/strings.h"

namespace bitpress {

std::string_view foreign_format(const fs::path& file) {
  constexpr std::pair<std::string_view, std::string_view> kByExtension[] = {
      {".gguf", "GGUF"},       {".onnx", "ONNX"},    {".h5", "Keras"},
      {".keras", "Keras"},     {".msgpack", "Flax"}, {".tflite", "TensorFlow Lite"},
      {".mlmodel", "Core ML"}, {".nemo", "NeMo"},    {".npz", "NumPy"}};
  for (const auto& [extension, format] : kByExtension) {
    if (lower(file.extension().string()) == extension) return format;
  }
  return "";
}

void fail_foreign_format(const fs::path& file, std::string_view format) {
  fail_file(file,
            "this model is in the {} format, which is not supported; start from the model's float "
            "checkpoint, in safetensors",
            format);
}

}  // namespace bitpress
