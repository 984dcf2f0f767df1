"""What is known of each model type, and the two files that are written from it."""

import json
from pathlib import Path

from trial import COLUMNS, Outcome

ROOT = Path(__file__).resolve().parents[2]
RECORD = Path(__file__).with_name("record.json")
TABLE = ROOT / "src" / "families" / "checked.inc"
PAGE = ROOT / "docs" / "families.md"

INTRODUCTION = """\
# Families

Each row is a `model_type`. A tiny random model of it is made and saved by transformers, compressed
to 8 bits, and loaded back. `make test-families` repeats that, and `tests/families/survey.py` writes
this page; name some types to redo only those.

| Cell | Means |
|---|---|
| loads | transformers misses no weight, and gives the source's logits |
| no | It does not, and bitpress says so before the work |
| dense | Only models without experts load |
| source | The server's own model takes quantized layers; [its rules](runtimes.md) come on top |

*dequantized* is what `dequantize` makes of the `auto-round` output, and *Runs* says whether `eval`
accepts the model. An empty cell is not checked. A type that is not listed is still
compressed, and the summary says "not checked".

{loaded} of {pairs} pairs of type and format load, over {types} types; {runs} types run.

| Type | `auto-round` | `compressed-tensors` | dequantized | vLLM | SGLang | Runs |
|---|---|---|---|---|---|---|
"""


def read() -> dict[str, dict]:
    return json.loads(RECORD.read_text())


def verdict(outcomes: list[Outcome]) -> str:
    """Of a type's models in one format. It "fails" if no rule of bitpress foresaw a fault."""
    faulty = [outcome for outcome in outcomes if outcome.fault]
    if not all(outcome.is_declined_by_rule for outcome in faulty):
        return "fails"
    return "loads" if not faulty else "declined" if len(faulty) == len(outcomes) else "dense"


def table_row(model_type: str, row: dict) -> str:
    results = {"loads": "Loads", "dense": "Loads", "fails": "Fails"}
    cells = [results.get(row.get(column), "Unknown") for column in COLUMNS]
    return f'{{"{model_type}", {{{", ".join(cells)}, {json.dumps(row.get("vLLM", False))}}}}},\n'


def page_row(model_type: str, row: dict) -> str:
    words = {"fails": "no", "declined": "no"}
    cells = [words.get(row.get(column), row.get(column, "")) for column in COLUMNS]
    cells += ["source" if row.get(runtime) else "" for runtime in ("vLLM", "SGLang")]
    cells.append({True: "yes", False: "no", None: ""}[row.get("runs")])
    return f"| `{model_type}` | {' | '.join(cells)} |\n"


def files(record: dict[str, dict]) -> dict[Path, str]:
    rows = sorted((model_type, row) for model_type, row in record.items() if any(row.values()))
    tried = [row for _, row in rows if "runs" in row]
    pairs = [row[column] for row in tried for column in COLUMNS[:2]]
    introduction = INTRODUCTION.format(
        loaded=pairs.count("loads"),
        pairs=len(pairs),
        types=len(tried),
        runs=sum(row["runs"] for row in tried),
    )
    lines = (f"{json.dumps(name)}: {json.dumps(row, sort_keys=True)}" for name, row in rows)
    return {
        RECORD: "{\n" + ",\n".join(lines) + "\n}\n",
        TABLE: "// Written by tests/families/survey.py.\n" + "".join(table_row(*r) for r in rows),
        PAGE: introduction + "".join(page_row(*row) for row in rows),
    }


def write(record: dict[str, dict]) -> None:
    for path, text in files(record).items():
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
