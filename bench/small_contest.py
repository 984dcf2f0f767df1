"""A contest on SmolLM2's smaller sizes: KL, bytes, and the cost on one thread."""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import workspace
from contest_rows import python_code
from measure import BenchmarkError, Command, run
from real_sizes import CONTEXT, SAMPLES, as_json, calibration, timed

Record = dict[str, Any]
Maker = Callable[[Path, Path], Command]  # of the source and the output

JUDGED_TOKENS = 4096


def ours(scheme_flags: str, method: str) -> Maker:
    def command(source: Path, output: Path) -> Command:
        flags = f"{scheme_flags} --method {method} --threads 1 --quiet"
        if method not in ("rtn", "search"):
            flags += f" --calibration {calibration() / 'ids.jsonl'}"
            flags += f" --samples {SAMPLES} --context {CONTEXT}"
            flags += " --without builtin-text" * (method == "gptq")  # the peers' tokens alone
        return [workspace.BITPRESS, "quantize", source, "-o", output, *flags.split()]

    return command


def make(maker: Maker, source: Path, output: Path) -> Record:
    print(f"making {output}", file=sys.stderr)
    shutil.rmtree(output, ignore_errors=True)
    output.parent.mkdir(parents=True, exist_ok=True)
    record = timed(maker(source, output), source)
    return record | {"bytes": as_json(workspace.BITPRESS, "inspect", output)["tensor_bytes"]}


def judge(folders: list[Path], source: Path, text: Path) -> list[float]:
    """The source is run once for all."""
    flags = f"--max-tokens {JUDGED_TOKENS} --context {CONTEXT} --threads 1 --json --quiet"
    command: Command = [workspace.BITPRESS, "eval", *folders, "--against", source, "--text", text]
    return [result["kl_mean"] for result in json.loads(run([*command, *flags.split()]))]


def print_rows(name: str, size: str, rows: dict[str, Maker]) -> None:
    source = workspace.smollm2(size)
    folders = {row: workspace.DATA / name / f"{size}-{row}" for row in rows}
    records = [make(rows[row], source, folder) for row, folder in folders.items()]
    texts = (workspace.wikitext("test"), python_code())
    losses = [judge(list(folders.values()), source, text) for text in texts]
    for i, (row, record) in enumerate(zip(rows, records, strict=True)):
        cells = [size, f"`{row}`", f"{record['bytes']:,}"]
        cells += [f"{kl[i]:.4f}" + f" ({kl[i] / kl[0]:.2f})" * (i > 0) for kl in losses]
        cells += [f"{record['cpu_seconds']:.1f}", f"{record['peak_mib']:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


def main(name: str, description: str, rows: dict[str, Maker]) -> None:
    """Ratios are to the first row, which always runs."""
    first, *others = rows
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--sizes", nargs="+", default=["135M", "360M"])
    parser.add_argument("--rows", nargs="+", default=others, choices=others)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
    print("| Model | Made by | Tensor bytes | KL, WikiText-2 | KL, code | CPU s | MiB |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    try:
        for size in arguments.sizes:
            print_rows(name, size, {row: rows[row] for row in (first, *arguments.rows)})
    except BenchmarkError as error:
        sys.exit(str(error))
