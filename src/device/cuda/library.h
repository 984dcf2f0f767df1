#pragma once

#include <string>

namespace bitpress::cuda {

// One of NVIDIA's shared libraries, which stays loaded. It is looked for in the folders of
// BITPRESS_CUDA_PATH, where the system looks, and in the toolkit's usual place.
class Library {
 public:
  // An Error if it is missing, which names the `package` that has it.
  Library(const std::string& file, std::string_view package);

  template <class Function>
  void find(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(address(name));
  }

 private:
  void* address(const char* name) const;

  std::string file_;
  void* handle_ = nullptr;
};

}  // namespace bitpress::cuda
