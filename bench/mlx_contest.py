"""bitpress beside `mlx_lm.convert` at 4 bits in groups of 64, on SmolLM2: KL and bytes.

It prints the table in docs/mlx.md. Every row gets one thread.
"""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import workspace
from contest_rows import python_code
from measure import BenchmarkError, Command, run
from real_sizes import CONTEXT, SAMPLES, as_json, calibration, timed

Record = dict[str, Any]

FOLDER = workspace.DATA / "mlx"
JUDGED_TOKENS = 4096
PEER = "mlx_lm.convert"
METHODS = ("search", "fast", "gptq")


def command(row: str, source: Path, output: Path) -> Command:
    if row == PEER:
        program = (sys.executable, "-m", "mlx_lm", "convert")
        return [*program, "--hf-path", source, "--mlx-path", output, "--quantize"]
    flags = f"--format mlx --method {row} --threads 1 --quiet"
    if row not in ("rtn", "search"):
        flags += f" --calibration {calibration() / 'ids.jsonl'}"
        flags += f" --samples {SAMPLES} --context {CONTEXT}"
    return [workspace.BITPRESS, "quantize", source, "-o", output, *flags.split()]


def make(row: str, source: Path, output: Path) -> Record:
    print(f"making {output}", file=sys.stderr)
    shutil.rmtree(output, ignore_errors=True)
    record = timed(command(row, source, output), source)
    return record | {"bytes": as_json(workspace.BITPRESS, "inspect", output)["tensor_bytes"]}


def judge(folders: list[Path], source: Path, text: Path) -> list[float]:
    """The source is run once for all."""
    flags = f"--max-tokens {JUDGED_TOKENS} --context {CONTEXT} --threads 1 --json --quiet"
    command: Command = [workspace.BITPRESS, "eval", *folders, "--against", source, "--text", text]
    return [result["kl_mean"] for result in json.loads(run([*command, *flags.split()]))]


def contest(size: str, methods: list[str]) -> None:
    source, rows = workspace.smollm2(size), [PEER, *methods]
    folders = [FOLDER / f"{size}-{row}" for row in rows]
    records = [make(row, source, folder) for row, folder in zip(rows, folders, strict=True)]
    losses = [judge(folders, source, text) for text in (workspace.wikitext("test"), python_code())]
    for i, (row, record) in enumerate(zip(rows, records, strict=True)):
        cells = [f"SmolLM2-{size}-Instruct", f"`{row}`", f"{record['bytes']:,}"]
        cells += [f"{kl[i]:.4f}" + f" ({kl[i] / kl[0]:.2f})" * (i > 0) for kl in losses]
        cells += [f"{record['cpu_seconds']:.1f}", f"{record['peak_mib']:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["135M", "360M"])
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    os.environ["OMP_NUM_THREADS"] = "1"
    print("| Model | Made by | Tensor bytes | KL, WikiText-2 | KL, code | CPU s | MiB |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    try:
        for size in arguments.sizes:
            contest(size, arguments.methods)
    except BenchmarkError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
