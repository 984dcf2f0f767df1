# bitpress_cuda: the CUDA back end if there is an nvcc, and else a file that says so.

option(BITPRESS_CUDA "Compile the CUDA back end if nvcc is found" ON)
if(BITPRESS_CUDA)
  find_package(CUDAToolkit 13 QUIET)
endif()

if(BITPRESS_CUDA AND CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  set(BITPRESS_WITH_CUDA ON)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  # Code for sm_80 also runs on sm_86 and sm_89, and later GPUs compile sm_90's PTX.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "The GPUs to compile for")
  enable_language(CUDA)
  # CMake before 3.25.2 does not know nvcc's flag for C++20.
  set(CMAKE_CUDA_STANDARD_REQUIRED OFF)
  string(APPEND CMAKE_CUDA_FLAGS " -std=c++20 --expt-relaxed-constexpr")
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})

  file(GLOB cuda_sources CONFIGURE_DEPENDS src/device/cuda/*.cpp src/device/cuda/*.cu)
  list(FILTER cuda_sources EXCLUDE REGEX "absent")
  add_library(bitpress_cuda STATIC ${cuda_sources})
  target_link_libraries(bitpress_cuda PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
  message(STATUS "CUDA ${CUDAToolkit_VERSION} is compiled in")
else()
  add_library(bitpress_cuda STATIC src/device/cuda/absent.cpp)
  message(STATUS "CUDA is left out: it needs nvcc 13 or later")
endif()
target_link_libraries(bitpress_cuda PUBLIC bitpress_base)
