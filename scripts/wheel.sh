#!/usr/bin/env bash
# Builds a wheel that carries its libraries into build/dist, and installs it for the tests.
set -euo pipefail
export PATH=$PWD/build/venv/bin:$PATH

rm -rf build/dist build/bare-wheel
uv build --quiet --wheel --no-build-isolation --python build/venv/bin/python --out-dir build/bare-wheel
auditwheel repair --wheel-dir build/dist build/bare-wheel/*.whl 2>build/auditwheel.log ||
  { cat build/auditwheel.log >&2 && exit 1; }
uv pip install --quiet --python build/venv/bin/python --reinstall-package bitpress build/dist/*.whl
ls build/dist/*.whl
