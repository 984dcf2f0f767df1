"""Times commands that write to disk, and measures their peak memory."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]


class BenchmarkError(Exception):
    """A command failed, or something that the benchmark needs is missing."""


@dataclass(frozen=True)
class Contender:
    """A command that writes its output under its working directory."""

    name: str
    command: Command
    # The folder that the command reads, if it is to be found in the page cache.
    source: Path | None = None


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_mib: float


@dataclass(frozen=True)
class Result:
    name: str
    samples: list[Sample]

    @property
    def seconds(self) -> float:
        return statistics.median(sample.seconds for sample in self.samples)

    @property
    def peak_mib(self) -> float:
        return max(sample.peak_mib for sample in self.samples)


def run(command: Command, cwd: Path | None = None) -> str:
    """Returns what the command printed on both streams."""
    done = subprocess.run(
        command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode != 0:
        words = " ".join(map(str, command))
        raise BenchmarkError(f"`{words}` exited with {done.returncode}:\n{done.stdout[-2000:]}")
    return done.stdout


def peak_mib(command: Command, cwd: Path | None = None) -> float:
    """Runs the command and returns the peak resident size of its largest process.

    A child's ru_maxrss starts at its parent's size, so a small program must stand between this
    interpreter and the command.
    """
    gnu_time = shutil.which("time")
    if gnu_time is None:
        raise BenchmarkError("GNU time is needed to measure memory: install the package `time`")
    with tempfile.NamedTemporaryFile("r") as kibibytes:
        run([gnu_time, "--format=%M", f"--output={kibibytes.name}", *command], cwd)
        return int(kibibytes.read()) / 1024


def warm(folder: Path) -> None:
    """Reads every file. One warm-up is not enough: some machines drop pages that lie idle."""
    buffer = bytearray(1 << 22)
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def sample(contender: Contender, scratch: Path) -> Sample:
    """One run in an empty `scratch`, timed until its output is on the disk."""
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        os.sync()
        if contender.source:
            warm(contender.source)
        start = time.perf_counter()
        peak = peak_mib(contender.command, cwd=scratch)
        os.sync()
        return Sample(time.perf_counter() - start, peak)
    finally:
        shutil.rmtree(scratch)


def race(contenders: Sequence[Contender], scratch: Path, runs: int, warm_up: bool) -> list[Result]:
    """Runs the contenders in turns, so that a slow spell of the machine falls on all of them."""
    results = [Result(contender.name, []) for contender in contenders]
    for turn in range(0 if warm_up else 1, runs + 1):
        for contender, result in zip(contenders, results, strict=True):
            label = f"run {turn} of {runs}" if turn else "warm-up"
            print(f"{label}: {contender.name}", file=sys.stderr)
            measured = sample(contender, scratch)
            if turn:
                result.samples.append(measured)
    return results
