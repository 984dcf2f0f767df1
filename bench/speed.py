"""Benchmarks bitpress against a plain copy and against its peers, and prints Markdown."""

import argparse
import sys
from pathlib import Path

import workspace
from measure import BenchmarkError, Contender, race
from peers import PeerUnavailable
from suites import SUITES, Suite

import report


def run_suite(suite: Suite, runs: int, with_peers: bool, baseline: Path | None) -> str:
    contenders = suite.contenders()
    contenders += [
        Contender(f"baseline: {ours.name}", [baseline, *ours.command[1:]], ours.source)
        for ours in contenders
        if baseline and ours.command[0] == workspace.BITPRESS
    ]
    notes = []
    for peer in suite.peers if with_peers else ():
        try:
            contenders.append(peer())
        except PeerUnavailable as reason:
            notes.append(f"Skipped {reason}.")
    if suite.timed:
        table = report.speed_table(race(contenders, workspace.SCRATCH, runs, warm_up=True))
        method = f"Medians of {runs} interleaved runs, warm cache, sync included."
        notes.insert(0, f"{method} Peak memory is that of a job's largest process.")
    else:
        table = report.memory_table(race(contenders, workspace.SCRATCH, 1, warm_up=False))
    return "\n\n".join([f"## {suite.title}", table, *notes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--runs", type=int, default=5, help="timed runs of each job (default: 5)")
    parser.add_argument("--no-peers", action="store_true", help="run only bitpress and the floor")
    parser.add_argument("--baseline", type=Path, help="another bitpress, to run each job too")
    arguments = parser.parse_args()
    baseline = arguments.baseline and arguments.baseline.resolve()
    if unknown := [name for name in arguments.suites if name not in SUITES]:
        parser.error(f"no suite is named {unknown[0]}; choose from {', '.join(SUITES)}")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if not workspace.BITPRESS.exists():
        sys.exit(f"{workspace.BITPRESS} does not exist; run `make` first")

    print(f"Machine: {report.machine()}", flush=True)
    try:
        for name in arguments.suites or SUITES:
            result = run_suite(SUITES[name], arguments.runs, not arguments.no_peers, baseline)
            print("\n" + result, flush=True)
    except BenchmarkError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
