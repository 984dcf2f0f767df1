#pragma once
#include <cstdlib>
#define KNOB(name, usual)                                                              \
  ([] {                                                                                \
    static const float v = std::getenv(name) ? std::atof(std::getenv(name)) : (usual); \
    return v;                                                                          \
  }())
