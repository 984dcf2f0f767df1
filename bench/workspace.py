"""Where the benchmarks keep their data, and the inputs that they make once."""

import functools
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
SMOLLM2_FILES = (
    *("config.json", "generation_config.json", "model.safetensors", "tokenizer.json"),
    *("tokenizer_config.json", "special_tokens_map.json", "vocab.json", "merges.txt"),
)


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


@functools.cache
def smollm2(size: str = "135M") -> Path:
    """File by file, as some mirrors of the hub do not list a model's folder."""
    from huggingface_hub import hf_hub_download

    model = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    paths = [hf_hub_download(model, file) for file in SMOLLM2_FILES]
    return Path(paths[0]).parent


def wikitext(split: str) -> Path:
    path = ROOT.parent / "shared" / "text" / f"wikitext2-{split}.txt"
    if not path.exists():
        raise BenchmarkError(f"{path} is needed: the {split} split of WikiText-2, as plain text")
    return path
