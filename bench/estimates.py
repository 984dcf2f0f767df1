"""Holds each method's estimates against what it takes, and each command against `--memory`."""

import argparse
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import workspace
from measure import BenchmarkError
from real_sizes import timed

import report

FEW = "--samples 4 --context 256"
METHODS = {
    "fast": "quantize --method fast",
    "gptq": "quantize --method gptq --samples 8",
    "signround": f"quantize --method signround {FEW} --iters 8 --batch 2",
    "best": f"quantize --method best {FEW} --iters 4 --batch 2",
    "budget": f"quantize --method gptq --avg-bits 4.5 {FEW}",
    "own-text": f"quantize --method fast --calibration self {FEW}",
    "wanda": "sparsify --method wanda --samples 8",
    "sparsegpt": "sparsify --method sparsegpt --samples 8",
    "best-pruning": f"sparsify --method best {FEW} --iters 4 --batch 2",
}
READERS = {
    "eval": "eval SOURCE --against SOURCE --text TEXT --max-tokens 2048",
    "generate": "generate SOURCE --prompt Hello --max-tokens 8",
}


def command_of(name: str, source: Path) -> list[str | Path]:
    for leftover in (workspace.SCRATCH, workspace.DATA / "cold"):
        shutil.rmtree(leftover, ignore_errors=True)
    paths = {"SOURCE": source, "TEXT": workspace.wikitext("valid"), "OUT": workspace.SCRATCH}
    words = READERS.get(name) or METHODS[name].replace(" ", " SOURCE -o OUT ", 1)
    cold = ("env", f"XDG_CACHE_HOME={workspace.DATA / 'cold'}", workspace.BITPRESS)
    return [*cold, *(paths.get(word, word) for word in words.split())]


def least_memory(command: list[str | Path]) -> int:
    """In MiB, as the refusal names it."""
    refusal = subprocess.run([*command, "--memory", "1MiB"], capture_output=True, text=True).stderr
    if not (named := re.search(r"--memory (\d+)MiB", refusal)):
        raise BenchmarkError(f"no least memory is named in: {refusal}")
    return int(named[1])


def measure(name: str, source: Path, is_tight: bool) -> list[str]:
    print(name, file=sys.stderr)
    command = command_of(name, source)
    limit = least_memory(command) if is_tight else None
    command += ["--memory", f"{limit}MiB"] if limit else []
    if name in READERS:
        taken = timed([*command, "--quiet"], source)
        estimates = ["", ""]
    else:
        workspace.DATA.mkdir(parents=True, exist_ok=True)
        result = workspace.DATA / "summary.json"
        taken = timed(["sh", "-c", f'"$@" --json --quiet >{result}', "sh", *command], source)
        summary = json.loads(result.read_text())
        estimates = [
            f"{summary['estimated_seconds'] / taken['seconds']:.2f}",
            f"{summary['estimated_peak_bytes'] / 2**20 / taken['peak_mib']:.2f}",
        ]
    return [
        name,
        f"{taken['seconds']:.1f}",
        f"{taken['peak_mib']:,.0f}",
        *estimates,
        f"{limit or ''}",
    ]


def main() -> None:
    known = [*METHODS, *READERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=("135M", "360M", "1.7B"))
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--tight", action="store_true", help="with the least --memory that works")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.jobs if name not in known]:
        parser.error(f"no job is named {unknown[0]}")
    source = workspace.smollm2(arguments.size)
    try:
        rows = [measure(name, source, arguments.tight) for name in arguments.jobs or known]
    except BenchmarkError as error:
        sys.exit(str(error))
    print(f"SmolLM2-{arguments.size}-Instruct on {report.machine()}\n")
    header = [
        "Job",
        "Seconds",
        "Peak MiB",
        "Estimated time, over that",
        "Memory",
        "`--memory`, MiB",
    ]
    print(report.table(header, rows))


if __name__ == "__main__":
    main()
