#!/usr/bin/env bash
# Builds a wheel that carries its libraries into build/dist, and installs it for the tests.
set -euo pipefail
export PATH=$PWD/build/venv/bin:$PATH

rm -rf build/dist build/bare-wheel
uv build --quiet --wheel --no-build-isolation --python build/venv/bin/python --out-dir build/bare-wheel
auditwheel repair --wheel-dir build/dist build/bare-wheel/*.whl 2>build/auditwheel.log ||
  { cat build/auditwheel.log >&2 && exit 1; }

if command -v dpkg-query >/dev/null; then  # the libraries' licences go with them
  wheel unpack --dest build/bare-wheel build/dist/*.whl >/dev/null
  contents=$(echo build/bare-wheel/*/)
  licences=$(echo "$contents"*.dist-info)/licenses
  for library in "$contents"bitpress.libs/*; do
    name=$(basename "$library" | sed -E 's/-[0-9a-f]{8}//')
    package=$(dpkg-query --search "*/$name" | cut -d: -f1 | sed -n 1p)
    cp "/usr/share/doc/$package/copyright" "$licences/$package.txt"
  done
  for package in libcli11-dev nlohmann-json3-dev; do cp /usr/share/doc/$package/copyright "$licences/$package.txt"; done
  cp -rL /usr/share/common-licenses "$licences"
  wheel pack --dest-dir build/dist "$contents" >/dev/null
fi

uv pip install --quiet --python build/venv/bin/python --reinstall-package bitpress build/dist/*.whl
ls build/dist/*.whl
