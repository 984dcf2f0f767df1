#!/usr/bin/env bash
# Runs each parser under libFuzzer, with the address and undefined-behaviour sanitizers.
#   scripts/fuzz.sh SECONDS [TARGET...]
set -euo pipefail

seconds=$1
shift
folder=build/fuzz
cmake -S . -B $folder -G Ninja -DCMAKE_CXX_COMPILER=clang++ -DBITPRESS_CUDA=OFF \
  -DBITPRESS_SANITIZE=fuzzer-no-link,address,undefined >/dev/null
cmake --build $folder --target fuzz
for target in ${*:-$(ls tests/fuzz/seeds)}; do
  mkdir -p "$folder/$target"
  FUZZ_TARGET=$target $folder/bin/fuzz -max_total_time="$seconds" -timeout=20 -verbosity=0 -print_funcs=0 \
    -print_final_stats=1 -artifact_prefix="$folder/$target-" "$folder/$target" "tests/fuzz/seeds/$target"
done
