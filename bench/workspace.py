"""Where the benchmarks keep their data, and the inputs that they make once."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import synthetic
from measure import BenchmarkError

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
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


def llama_1b_int8() -> Path:
    model = synthetic.as_int8(synthetic.llama_3_2_1b())
    return made_once("llama-1b-int8", lambda folder: synthetic.write_checkpoint(folder, model))


def many_experts(tensors: int) -> Path:
    return made_once(
        f"experts-{tensors}",
        lambda folder: synthetic.write_checkpoint(folder, synthetic.many_experts(tensors)),
    )


def sparse_llama_12b() -> Path:
    model = synthetic.llama_12b()
    return made_once(
        "llama-12b-sparse",
        lambda folder: synthetic.write_checkpoint(
            folder, model, shard_bytes=5_000_000_000, sparse=True
        ),
    )


def smollm2(size: str = "135M") -> Path:
    from huggingface_hub import snapshot_download

    model = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    return Path(snapshot_download(model, allow_patterns=["*.json", "*.safetensors", "*.txt"]))


def wikitext(split: str) -> Path:
    path = ROOT.parent / "shared" / "text" / f"wikitext2-{split}.txt"
    if not path.exists():
        raise BenchmarkError(f"{path} is needed: the {split} split of WikiText-2, as plain text")
    return path
