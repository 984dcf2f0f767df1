"""llama.cpp and Ollama, which judge GGUF files. Both are installed from conda-forge on demand."""

import fcntl
import shutil
import subprocess
from pathlib import Path

from real_models import missing

BUILD = Path(__file__).resolve().parents[2] / "build"


def _installed(package: str, version: str) -> Path:
    """The prefix in build/ that holds this package's build for CPUs."""
    folder = BUILD / package
    BUILD.mkdir(exist_ok=True)
    # The workers of pytest-xdist take turns, so that one installs and none sees half of it.
    with open(BUILD / f"{package}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(folder.glob(f"conda-meta/{package}-{version}-cpu*.json")):
            if not shutil.which("micromamba"):
                missing(f"{package} is not in {folder}, and installing it needs micromamba")
            create = ["micromamba", "create", "--yes", "--channel", "conda-forge"]
            result = subprocess.run(
                [*create, "--prefix", folder, f"{package}={version}=cpu*"],
                capture_output=True,
                text=True,
            )
            if result.returncode != 0:
                missing(f"micromamba could not install {package}: {result.stderr[-500:]}")
    return folder.resolve()


def prefix() -> Path:
    """The folder with bin/ and lib/ of llama.cpp build 9222."""
    return _installed("llama.cpp", "9222")


def ollama() -> Path:
    """Ollama's program."""
    return _installed("ollama", "*") / "bin" / "ollama"
