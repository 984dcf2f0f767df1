#!/usr/bin/env bash
# Runs clang-tidy on one translation unit, and prints only what it finds. Kernels are checked for one
# instruction set: the others would repeat the same source.
set -euo pipefail

if ! output=$(clang-tidy -p build --quiet --extra-arg=-DHWY_COMPILE_ONLY_STATIC "$1" 2>&1); then
  echo "$output" >&2
  exit 1
fi
