# The wheel's extension module.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
set(CMAKE_UNITY_BUILD OFF)
find_package(nanobind CONFIG REQUIRED)
nanobind_add_module(_core python/core.cpp)
target_link_libraries(_core PRIVATE bitpress_cli)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)  # PyTorch brings its own fmt and CUDA runtime
  target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
endif()
install(TARGETS _core LIBRARY DESTINATION bitpress)
