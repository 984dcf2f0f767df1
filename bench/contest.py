"""The contest between calibrated methods. Runs the rows that have no result yet, and writes
docs/contest.md.

Each row's result is kept in bench/contest/, and its checkpoint under build/. Every tool gets one
thread and is timed by the processor time that it uses, so several rows may run at once.
"""

import argparse
import json
import os
import resource
import shutil
import sys
from importlib import metadata
from pathlib import Path

import contest_report
import workspace
from contest_report import Record
from contest_rows import ROWS, Row, python_code
from measure import BenchmarkError, run

import report

RESULTS = Path(__file__).resolve().with_name("contest")
OUTPUTS = workspace.DATA / "contest"
ONE_THREAD = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS")

PAGE = workspace.ROOT / "docs" / "contest.md"
MARK = "<!-- bench/contest.py writes what follows -->"


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def make(row: Row) -> Record:
    output = OUTPUTS / row.name
    for leftover in (output, *OUTPUTS.glob(f"{row.name}.*")):
        shutil.rmtree(leftover, ignore_errors=True)
    command = row.command(output)
    start = processor_seconds()
    printed = run(command)
    record: Record = {"machine": report.machine(), "seconds": round(processor_seconds() - start, 1)}
    if row.is_peer:
        record["version"] = f"{metadata.version('auto-round')}, torch {metadata.version('torch')}"
        steps = [line for line in printed.splitlines() if line.startswith("step seconds: ")]
        record["step_seconds"] = round(float(steps[0].split()[-1]), 4)
    return record


def judge(row: Row, text: Path, tokens: int) -> Record:
    command = [workspace.BITPRESS, "eval", OUTPUTS / row.name, "--against", workspace.smollm2()]
    flags = f"--max-tokens {tokens} --context 512 --threads 1 --quiet --json".split()
    result = json.loads(run([*map(str, command), "--text", text, *flags]))
    kept = ("perplexity", "kl_mean", "kl_mean_error", "top1_agreement")
    return {key: round(result[key], 5) for key in kept}


def complete(row: Row, again: bool, with_judging: bool) -> None:
    path = RESULTS / f"{row.name}.json"
    record: Record = json.loads(path.read_text()) if path.exists() and not again else {}
    texts = {"wikitext": (workspace.wikitext("test"), 32768), "code": (python_code(), 8192)}
    if texts.keys() <= record.keys():
        return
    if not record or not (OUTPUTS / row.name).exists():
        print(f"making {row.name}", file=sys.stderr)
        record = make(row)
        path.write_text(json.dumps(record, indent=2) + "\n")
    for name, (text, tokens) in texts.items() if with_judging else ():
        if name not in record:
            print(f"judging {row.name} on {name}", file=sys.stderr)
            record[name] = judge(row, text, tokens)
            path.write_text(json.dumps(record, indent=2) + "\n")


def write_page() -> None:
    paths = {row: RESULTS / f"{row.name}.json" for row in ROWS.values()}
    records = {row: json.loads(path.read_text()) for row, path in paths.items() if path.exists()}
    judged = [pair for pair in records.items() if contest_report.TEXTS.keys() <= pair[1].keys()]
    if not judged:
        return
    parts = [PAGE.read_text().partition(MARK)[0] + MARK, contest_report.table(judged)]
    parts.append("![KL against time](contest.svg)")
    if missing := [f"`{row.name}`" for row in ROWS.values() if row not in dict(judged)]:
        parts.append(f"Not yet run: {', '.join(missing)}.")
    PAGE.write_text("\n\n".join(parts) + "\n")
    PAGE.with_suffix(".svg").write_text(contest_report.plot(judged))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--again", action="store_true", help="replace the rows' results")
    parser.add_argument("--no-judging", action="store_true", help="only make the checkpoints")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"no row is named {unknown[0]}")
    os.environ.update(dict.fromkeys(ONE_THREAD, "1"))
    for folder in (RESULTS, OUTPUTS):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        for name in arguments.rows or ROWS:
            complete(ROWS[name], arguments.again, not arguments.no_judging)
            write_page()
    except BenchmarkError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
