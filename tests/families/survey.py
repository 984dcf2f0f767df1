"""Tries model types, and writes src/families/checked.inc and docs/families.md. Then build again."""

import argparse
from pathlib import Path

import record
import servers
from tiny_configs import model_types, models_of
from trial import COLUMNS, Trial, TrialError


def row_of(model_type: str, binary: Path, cache: Path) -> dict:
    trials = [Trial(binary, model, cache / model) for model in models_of(model_type)]
    try:
        outcomes = [trial.outcomes() for trial in trials]
    except TrialError as error:
        print(f"{model_type}: no tiny model: {error}", flush=True)
        return {}
    row = {column: record.verdict([each[column] for each in outcomes]) for column in COLUMNS}
    for trial, each in zip(trials, outcomes, strict=True):
        for column, outcome in each.items():
            if outcome.fault:
                print(f"{trial.model}: {column} {row[column]}: {outcome.fault}", flush=True)
            elif outcome.is_declined_by_rule:
                print(f"{trial.model}: {column} loads, though: {outcome.claim['note']}", flush=True)
    return row | {"runs": all(trial.runs() for trial in trials)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", help="all, if none is named")
    parser.add_argument("--only-runs", action="store_true", help='redo only the column "Runs"')
    parser.add_argument("--vllm", type=Path, help="the package's folder, to read its registry anew")
    parser.add_argument("--sglang", type=Path, help="likewise")
    parser.add_argument("--binary", type=Path, default=record.ROOT / "build" / "bin" / "bitpress")
    parser.add_argument("--cache", type=Path, default=record.ROOT / "build" / "families")
    options = parser.parse_args()

    rows = record.read()
    for name, package, read in (
        ("vLLM", options.vllm, servers.in_vllm),
        ("SGLang", options.sglang, servers.in_sglang),
    ):
        if package is not None:
            types = read(package)
            for model_type in types | rows.keys():
                rows.setdefault(model_type, {})[name] = model_type in types
    for model_type in options.types or model_types():
        row = rows.setdefault(model_type, {})
        trials = [Trial(options.binary, m, options.cache / m) for m in models_of(model_type)]
        if not options.only_runs:
            kept = {name: row[name] for name in ("vLLM", "SGLang") if name in row}
            rows[model_type] = kept | row_of(model_type, options.binary, options.cache)
        elif "runs" in row:
            row["runs"] = all(trial.runs() for trial in trials)
    record.write(rows)


if __name__ == "__main__":
    main()
