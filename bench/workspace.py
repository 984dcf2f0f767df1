"""Where the benchmarks keep their data, and the inputs that they make once."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import synthetic

BUILD = Path(__file__).resolve().parent.parent / "build"
DATA = BUILD / "bench"
SCRATCH = DATA / "scratch"
BITPRESS = Path(os.environ.get("BITPRESS", BUILD / "bin" / "bitpress")).resolve()


def made_once(name: str, make: Callable[[Path], object]) -> Path:
    """The folder `name`, filled by `make` on first use. One that was interrupted is made again."""
    folder = DATA / name
    if not folder.exists():
        print(f"making {folder}", file=sys.stderr)
        partial = DATA / f"{name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        make(partial)
        partial.rename(folder)
    return folder


def llama_1b() -> Path:
    model = synthetic.llama_3_2_1b()
    return made_once("llama-1b", lambda folder: synthetic.write_checkpoint(folder, model))


def sparse_llama_12b() -> Path:
    model = synthetic.llama_12b()
    return made_once(
        "llama-12b-sparse",
        lambda folder: synthetic.write_checkpoint(
            folder, model, shard_bytes=5_000_000_000, sparse=True
        ),
    )
