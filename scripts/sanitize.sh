#!/usr/bin/env bash
# Builds with the given sanitizers, and runs the unit tests and the end-to-end tests on that build.
set -euo pipefail

folder=build/sanitize-${1//,/-}
cmake -S . -B "$folder" -G Ninja -DBITPRESS_CUDA=OFF -DBITPRESS_SANITIZE="$1" >/dev/null
cmake --build "$folder" --target bitpress unit_tests
# A finding must not pass for an error that a test expects.
export ASAN_OPTIONS=exitcode=66 UBSAN_OPTIONS=exitcode=66 TSAN_OPTIONS=halt_on_error=1
# The emulator changes stacks behind the sanitizers' backs.
"$folder/bin/unit_tests" --gtest_brief=1 --gtest_filter='-*/emulated:*/cuda'
# Left out: what measures memory or replaces system calls, and what compares with slow peers.
tests=(aliases bad_input convert every_format frozen golden guards hub output plan recipes resume sources sparsify stream)
tests=("${tests[@]/#/tests/e2e/test_}")
BITPRESS=$folder/bin/bitpress build/venv/bin/pytest -q "${tests[@]/%/.py}" \
  tests/e2e/test_calibrated_limits.py::test_a_killed_run_resumes_to_the_same_bytes \
  tests/e2e/test_generate.py
