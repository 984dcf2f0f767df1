"""Benchmark results as Markdown."""

import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from measure import Result


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.+)$", cpuinfo, re.MULTILINE)
    cpu = model[1] if model else platform.machine()
    if family := re.search(r"^cpu family\s*: (\d+)$", cpuinfo, re.MULTILINE):
        cpu += f" (family {family[1]})"  # a virtual machine's name may not tell generations apart
    return f"{cpu}, {len(os.sched_getaffinity(0))} cores"


def speed_table(results: Sequence[Result]) -> str:
    """The first result is the baseline."""
    rows = []
    for result in results:
        seconds = [sample.seconds for sample in result.samples]
        rows.append(
            [
                result.name,
                f"{result.seconds:.2f}",
                f"{min(seconds):.2f} to {max(seconds):.2f}",
                f"{result.seconds / results[0].seconds:.2f}",
                f"{result.peak_mib:,.0f}",
            ]
        )
    return table(["Job", "Seconds", "Range", "Ratio to first", "Peak MiB"], rows)


def memory_table(results: Sequence[Result]) -> str:
    return table(["Job", "Peak MiB"], [[r.name, f"{r.peak_mib:,.0f}"] for r in results])


def table(header: list[str], rows: list[list[str]]) -> str:
    alignment = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, alignment, *rows])
