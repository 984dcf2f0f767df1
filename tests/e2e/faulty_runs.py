"""Runs bitpress under the fault injector of tests/faults."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from command_line import Bitpress


def faulty(bitpress: Bitpress, fault: str = "", **settings) -> Bitpress:
    library = bitpress.binary.with_name("libfaults.so")
    settings = {f"FAULT_{key}": str(value) for key, value in settings.items()}
    return bitpress.with_env(LD_PRELOAD=str(library), FAULT=fault, **settings)


def tally(bitpress: Bitpress, folder: Path, *words) -> tuple[int, ...]:
    """Runs a command, and gives how many calls changed the disk and how many bytes they wrote."""
    faulty(bitpress, TALLY=folder / "tally").run(*words)
    return tuple(map(int, (folder / "tally").read_text().split()))


@contextlib.contextmanager
def stopped(bitpress: Bitpress, *words, **when) -> Iterator[subprocess.Popen]:
    """A run that stands still within the block. Then it ends, and has its `messages`."""
    stopping = faulty(bitpress, "stop", **when)
    run = subprocess.Popen(
        stopping.command(*words), env=stopping.env, stderr=subprocess.PIPE, text=True
    )
    assert os.WIFSTOPPED(os.waitpid(run.pid, os.WUNTRACED)[1])
    try:
        yield run
    finally:
        go_on(run)


def go_on(run: subprocess.Popen) -> None:
    if run.returncode is None:
        run.send_signal(signal.SIGCONT)
        run.messages = run.communicate(timeout=120)[1]
