#include "device/cuda/library.h"

#include <dlfcn.h>

#include "base/error.h"
#include "base/strings.h"

namespace bitpress::cuda {

Library::Library(const std::string& file, std::string_view package) : file_(file) {
  const char* listed = std::getenv("BITPRESS_CUDA_PATH");
  std::vector<fs::path> paths;
  for (const std::string_view folder : split(listed != nullptr ? listed : "", ':')) {
    if (!folder.empty()) paths.push_back(fs::path(folder) / file);
  }
  paths.insert(paths.end(), {file, "/usr/local/cuda/lib64/" + file});
  std::string reason = "is not found";
  for (const fs::path& path : paths) {
    handle_ = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    if (std::error_code unreadable; path.has_parent_path() && fs::exists(path, unreadable))
      reason = fmt::format("does not load ({})", dlerror());
  }
  fail("{} {}; install {}, and name its folder in BITPRESS_CUDA_PATH", file, reason, package);
}

void* Library::address(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail("{} has no {}; install a later version", file_, name);
  return address;
}

}  // namespace bitpress::cuda
