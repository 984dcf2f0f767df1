#!/usr/bin/env bash
# Gathers build/gpu-check, which runs on any Linux machine that has CUDA 13 and PyTorch.
set -euo pipefail

bundle=build/gpu-check
if [ ! -e build/bin/sparse_linears ]; then
  echo "This build has no CUDA code: put nvcc 13 on the PATH, and run \`make clean\`." >&2
  exit 1
fi

rm -rf $bundle
mkdir -p $bundle/bin $bundle/lib
cp bench/gpu/*.py $bundle
for program in bitpress emulated_bitpress unit_tests sparse_linears; do
  strip -o $bundle/bin/$program build/bin/$program
done
ldd $bundle/bin/* | grep -o '/[^ ]*\.so[^ ]*' | sort -u | xargs cp -Lt $bundle/lib
# NVIDIA's libraries need these too, from the same C library as the loader.
libc=$(dirname "$(ldd $bundle/bin/bitpress | grep -o '/[^ ]*/libc\.so\.6')")
cp -L "$libc"/{libdl.so.2,libpthread.so.0,librt.so.1} $bundle/lib
echo "$bundle takes $(du -sm $bundle | cut -f1) MiB. Copy it to a GPU's machine, and run check.py in it."
