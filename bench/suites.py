"""The benchmark suites. To add one, write its function and give it a line in SUITES."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import peers
import workspace
from measure import Command, Contender, run

W4_G128 = ("--bits", "4", "--group-size", "128")


@dataclass(frozen=True)
class Suite:
    title: str
    contenders: Callable[[], list[Contender]]
    peers: tuple[Callable[[], Contender], ...] = ()
    # A timed suite's first contender is its floor. An untimed one runs once, for peak memory.
    timed: bool = True


def quantize(source: Path, *flags: str, output: str | Path = "out") -> Command:
    return [workspace.BITPRESS, "quantize", source, "-o", output, "--quiet", *flags]


def floor(source: Path, *flags: str) -> Contender:
    """Copying what bitpress writes with these flags: the least that any writer must do."""
    original = workspace.DATA / "floor"
    shutil.rmtree(original, ignore_errors=True)
    run(quantize(source, *flags, output=original))
    copy: Command = ["cp", "-r", "--reflink=never", original, "."]
    return Contender("floor: `cp -r` of the output", copy, original)


def w4() -> list[Contender]:
    source = workspace.llama_1b()
    return [floor(source, "--method", "rtn", *W4_G128)] + [
        Contender(f"bitpress {method}", quantize(source, "--method", method, *W4_G128), source)
        for method in ("rtn", "search")
    ]


def memory() -> list[Contender]:
    sources = {"2.47 GB": workspace.llama_1b(), "24.9 GB, sparse": workspace.sparse_llama_12b()}
    return [
        Contender(
            f"bitpress {method}, {size}",
            quantize(source, "--method", method, "--threads", "2", *W4_G128),
        )
        for size, source in sources.items()
        for method in ("rtn", "search")
    ]


SUITES = {
    "w4": Suite(
        "Synthetic Llama-3.2-1B (2.47 GB of bf16) to W4 g128",
        w4,
        peers=(
            partial(peers.autoround_model_free, compiled=True),
            partial(peers.autoround_model_free, compiled=False),
            peers.llama_quantize_q4_0,
        ),
    ),
    "memory": Suite("Peak memory on two threads, W4 g128", memory, timed=False),
}
