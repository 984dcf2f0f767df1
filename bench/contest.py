"""The contest between calibrated methods. Runs the rows that have no result yet, and writes
docs/contest.md.

Each row's result is kept in bench/contest/, and its checkpoint under build/. Every tool gets one
thread and is timed by the processor time that it uses, so several rows may run at once. Rows of one
model are judged together, in one pass of the source, and then loaded in transformers.
"""

import argparse
import json
import os
import re
import resource
import shutil
import sys
from pathlib import Path

import contest_report
import workspace
from contest_report import TEXTS, Record
from contest_rows import ROWS, Peer, Row, python_code, this_python
from measure import BenchmarkError, Command, run

import report

RESULTS = Path(__file__).resolve().with_name("contest")
OUTPUTS = workspace.DATA / "contest"
ONE_THREAD = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS")
KEPT = ("perplexity", "kl_mean", "kl_mean_error", "top1_agreement")

PAGE = workspace.ROOT / "docs" / "contest.md"
MARK = "<!-- bench/contest.py writes what follows -->"


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def read(row: Row) -> Record:
    path = RESULTS / f"{row.name}.json"
    record: Record = json.loads(path.read_text()) if path.exists() else {}
    return record


def write(row: Row, record: Record) -> None:
    """In one step, as another run may be reading it."""
    partial = RESULTS / f"{row.name}.partial"
    partial.write_text(json.dumps(record, indent=2) + "\n")
    partial.replace(RESULTS / f"{row.name}.json")


def is_judged(row: Row) -> bool:
    return TEXTS.keys() <= read(row).keys()


def is_made(row: Row) -> bool:
    return bool(read(row)) and (OUTPUTS / row.name).exists()


def versions(peer: Peer) -> str:
    code = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    own, torch = run([peer.python(), "-c", code, peer.package, "torch"]).split()
    return f"{own}, torch {torch}"


def make(row: Row) -> None:
    print(f"making {row.name}", file=sys.stderr)
    output = OUTPUTS / row.name
    for leftover in (output, *OUTPUTS.glob(f"{row.name}.*")):
        shutil.rmtree(leftover, ignore_errors=True)
    command = row.command(workspace.smollm2(row.size), output)
    start = processor_seconds()
    printed = run(command, cwd=OUTPUTS)  # GPTQModel leaves its logs where it runs
    record: Record = {"machine": report.machine(), "seconds": round(processor_seconds() - start, 1)}
    if row.peer:
        record["version"] = versions(row.peer)
    if steps := [line for line in printed.splitlines() if line.startswith("step seconds: ")]:
        record["step_seconds"] = round(float(steps[0].split()[-1]), 4)
    write(row, record)


def last_json(printed: str) -> list[Record]:
    """The list, or the one object, that follows any warnings."""
    *_, start = re.finditer(r"^[\[{]", printed, re.MULTILINE)
    value = json.JSONDecoder().raw_decode(printed, start.start())[0]
    return value if isinstance(value, list) else [value]


def judge(rows: list[Row], source: Path) -> None:
    texts = {"wikitext": (workspace.wikitext("test"), 32768), "code": (python_code(), 8192)}
    for name, (text, tokens) in texts.items():
        if not (pending := [row for row in rows if name not in read(row)]):
            continue
        print(f"judging {', '.join(row.name for row in pending)} on {name}", file=sys.stderr)
        flags = f"--max-tokens {tokens} --context 512 --threads 1 --quiet --json".split()
        folders = [OUTPUTS / row.name for row in pending]
        command: Command = [workspace.BITPRESS, "eval", *folders, "--against", source]
        results = last_json(run([*command, "--text", text, *flags]))
        for row, result in zip(pending, results, strict=True):
            write(row, read(row) | {name: {key: round(result[key], 5) for key in KEPT}})


def load_in_transformers(rows: list[Row], source: Path) -> None:
    by_python: dict[Path, list[Row]] = {}
    for row in rows:
        if "transformers" not in read(row):
            python = row.peer.loading_python() if row.peer else this_python()
            by_python.setdefault(python, []).append(row)
    for python, pending in by_python.items():
        print(f"loading {', '.join(row.name for row in pending)}", file=sys.stderr)
        command: Command = [
            *(python, Path(__file__).resolve().with_name("transformers_logits.py")),
            *(OUTPUTS / row.name for row in pending),
            *("--tokenizer", source, "--bitpress", workspace.BITPRESS),
        ]
        for row, result in zip(pending, last_json(run(command, cwd=OUTPUTS)), strict=True):
            write(row, read(row) | {"transformers": result})


def write_page() -> None:
    judged = [(row, read(row)) for row in ROWS.values() if is_judged(row)]
    if not judged:
        return
    unrun = [row for row in ROWS.values() if not is_judged(row)]
    introduction = PAGE.read_text().partition(MARK)[0]
    PAGE.write_text(f"{introduction}{MARK}\n\n{contest_report.markdown(judged, unrun)}\n")
    PAGE.with_suffix(".svg").write_text(contest_report.plot(judged))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--again", action="store_true", help="replace the rows' results")
    parser.add_argument("--no-judging", action="store_true", help="only make the checkpoints")
    parser.add_argument("--no-making", action="store_true", help="only judge what has been made")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"no row is named {unknown[0]}")
    if arguments.again and arguments.no_making:
        parser.error("--again makes the checkpoints, so it does not go with --no-making")
    rows = [ROWS[name] for name in dict.fromkeys(arguments.rows or ROWS)]
    os.environ.update(dict.fromkeys(ONE_THREAD, "1"))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or a peer's time includes compiling torch
    for folder in (RESULTS, OUTPUTS):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        for row in [] if arguments.no_making else rows:
            if arguments.again or not (is_judged(row) or is_made(row)):
                make(row)
        made = [] if arguments.no_judging else list(filter(is_made, rows))
        for size in dict.fromkeys(row.size for row in made):
            of_size = [row for row in made if row.size == size]
            judge(of_size, workspace.smollm2(size))
            load_in_transformers(of_size, workspace.smollm2(size))
    except BenchmarkError as error:
        sys.exit(str(error))
    finally:
        write_page()


if __name__ == "__main__":
    main()
