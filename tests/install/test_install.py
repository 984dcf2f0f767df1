"""The ways to install bitpress, each into an empty place outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import synthetic

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def run(tmp_path):
    synthetic.write_checkpoint(tmp_path / "model", synthetic.llama())

    def run(*command):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_pip_gives_the_command_and_the_module(run, tmp_path, way):
    if way == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    (wheel,) = ROOT.glob("build/dist/*.whl")
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", wheel if way == "wheel" else f"git+file://{ROOT}")
    assert "torch" not in run("env/bin/pip", "list")
    assert "Wrote out" in run("env/bin/bitpress", "quantize", "model", "-o", "out")
    code = "import bitpress; print(bitpress.quantize('model', 'again', bits=3).format)"
    assert run("env/bin/python", "-c", code) == "auto-round\n"
    if way == "wheel":
        assert wheel.stat().st_size < 40e6 and "manylinux" in wheel.name
        linked = run("ldd", *tmp_path.glob("env/lib/*/site-packages/bitpress/_core*.so"))
        for library in ("libcurl", "libfmt", "libhwy", "libpcre2", "libutf8proc", "libxxhash"):
            assert f"bitpress.libs/{library}" in linked


def test_the_example_builds_against_the_installed_library(run, tmp_path):
    run("cmake", "--install", ROOT / "build", "--prefix", "prefix")
    run("cmake", "-S", ROOT / "example", "-B", "example", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix")
    run("cmake", "--build", "example")
    assert "bits per weight" in run("example/shrink", "model", "out")
    assert "is whole" in run("prefix/bin/bitpress", "verify", "out")
