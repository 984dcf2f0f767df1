"""bitpress beside llama-imatrix and llama-quantize on SmolLM2-1.7B: KL against size.

Both get the same calibration tokens and one thread. Each row's result is kept in bench/gguf/, so
rows can be added or redone one at a time. It ends by writing the table and the plot in docs/.
"""

import argparse
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import gguf_report
import peers
import workspace
from contest_rows import python_code
from measure import BenchmarkError, Command, run
from real_sizes import CONTEXT, SAMPLES, calibration, timed

Record = dict[str, Any]

RECORDS = Path(__file__).resolve().with_name("gguf")
FOLDER = workspace.DATA / "gguf"
DOCS = workspace.ROOT / "docs" / "gguf-contest.md"
JUDGED_TOKENS = 2048
PRESETS = ("Q4_K_M", "Q3_K_M", "Q2_K", "IQ3_XXS", "IQ2_M")
# A row is TOOL-PRESET. `plain` is llama-quantize without an imatrix, and `size` is gptq with the
# --size of the peer's file.
ROWS = [
    *(f"peer-{preset}" for preset in PRESETS),
    *("plain-Q4_K_M", "search-Q4_K_M", "fast-Q4_K_M", "fast-Q3_K_M"),
    *(f"gptq-{preset}" for preset in PRESETS),
    *("size-Q4_K_M", "size-Q3_K_M"),
]


def source() -> Path:
    return workspace.smollm2("1.7B")


def program(name: str) -> Path:
    return peers.find_llama_quantize().with_name(name)


def bf16_gguf() -> Path:
    """The peer's input. Making it is not timed."""
    from smollm2_gguf import to_gguf

    folder = workspace.made_once(
        "smollm2-1.7B-gguf", lambda to: to_gguf(source(), to / "bf16.gguf")
    )
    return folder / "bf16.gguf"


def peers_imatrix() -> tuple[Path, Record]:
    def measure(folder: Path) -> None:
        command: Command = [
            *(program("llama-imatrix"), "-m", bf16_gguf(), "-f", calibration() / "text.txt"),
            *("-o", folder / "imatrix.gguf", "-c", str(CONTEXT), "--chunks", str(SAMPLES)),
            *("-t", "1", "--no-ppl"),
        ]
        (folder / "cost.json").write_text(json.dumps(timed(command, bf16_gguf().parent)))

    folder = workspace.made_once("smollm2-1.7B-imatrix", measure)
    return folder / "imatrix.gguf", json.loads((folder / "cost.json").read_text())


def in_turn(*costs: Record) -> Record:
    return {
        "cpu_seconds": sum(cost["cpu_seconds"] for cost in costs),
        "peak_mib": max(cost["peak_mib"] for cost in costs),
    }


def make_peers(preset: str, output: Path, *, with_imatrix: bool) -> Record:
    def quantize(*flags: str | Path) -> Record:
        command: Command = [program("llama-quantize"), *flags, bf16_gguf(), output, preset, "1"]
        return timed(command, bf16_gguf().parent)

    if not with_imatrix:
        return in_turn(quantize())
    imatrix, cost = peers_imatrix()
    return in_turn(cost, quantize("--imatrix", imatrix))


def make_ours(method: str, preset: str, output: Path) -> Record:
    def quantize(flags: str, cache: Path = FOLDER) -> Record:
        if method != "search":
            flags += f" --calibration {calibration() / 'ids.jsonl'}"
            flags += f" --samples {SAMPLES} --context {CONTEXT}"
            flags += " --without builtin-text" * (method == "gptq")  # the peer's tokens alone
        command: Command = [
            *("env", f"XDG_CACHE_HOME={cache}", workspace.BITPRESS, "quantize", source()),
            *("-o", output, "--overwrite", "--threads", "1", "--quiet"),
            *flags.split(),
        ]
        return timed(command, source())

    if method != "size":
        return in_turn(quantize(f"--method {method} --scheme {preset}"))
    flags = f"--method gptq --size {file_of(f'peer-{preset}').stat().st_size}"
    # Like the imatrix, the layers' sensitivity is measured once and counts for each row.
    cache = workspace.made_once(
        "smollm2-1.7B-sensitivity",
        lambda to: (to / "cost.json").write_text(json.dumps(quantize(f"{flags} --dry-run", to))),
    )
    return in_turn(json.loads((cache / "cost.json").read_text()), quantize(flags, cache))


def make(name: str, output: Path) -> Record:
    import gguf

    print(f"making {name}", file=sys.stderr)
    tool, preset = name.split("-")
    if tool in ("peer", "plain"):
        record = make_peers(preset, output, with_imatrix=tool == "peer")
    else:
        record = make_ours(tool, preset, output)
    tensor_bytes = sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(output).tensors)
    return record | {"tensor_bytes": tensor_bytes, "file_bytes": output.stat().st_size}


def judge_in_llama_cpp(model: Path) -> float:
    """llama-perplexity's KL on the same WikiText-2 tokens, of which it counts the later halves."""
    common: Command = [program("llama-perplexity"), "-c", str(CONTEXT), "-t", "1"]

    def save_logits(folder: Path) -> None:
        text = ("-f", workspace.wikitext("test"), "--chunks", str(JUDGED_TOKENS // CONTEXT))
        run([*common, "-m", bf16_gguf(), *text, "--kl-divergence-base", folder / "logits"])

    logits = workspace.made_once("smollm2-1.7B-logits", save_logits) / "logits"
    printed = run([*common, "-m", model, "--kl-divergence-base", logits, "--kl-divergence"])
    if not (found := re.search(r"Mean\s+KLD:\s+([\d.]+)", printed)):
        raise BenchmarkError(f"llama-perplexity printed no KL:\n{printed[-2000:]}")
    return float(found[1])


def record_of(name: str) -> Record:
    path = RECORDS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def save(name: str, record: Record) -> None:
    (RECORDS / f"{name}.json").write_text(json.dumps(record, indent=2) + "\n")


def file_of(name: str, *, again: bool = False) -> Path:
    """A file that is made again must be judged again."""
    output = FOLDER / f"{name}.gguf"
    if again or not record_of(name) or not output.exists():
        save(name, make(name, output))
    return output


def judge(names: list[str], kind: str, text: Path) -> None:
    waiting = [name for name in names if kind not in record_of(name)]
    if not waiting:
        return
    results: Any = json.loads(
        run(
            [
                *(workspace.BITPRESS, "eval"),
                *map(file_of, waiting),
                *("--against", source()),
                *("--text", text, "--max-tokens", str(JUDGED_TOKENS), "--context", str(CONTEXT)),
                *("--threads", "1", "--json", "--quiet"),
            ]
        )
    )
    for name, result in zip(waiting, results if len(waiting) > 1 else [results], strict=True):
        figures = {key: result[key] for key in ("kl_mean", "kl_mean_error", "kl_mean_after_first")}
        save(name, record_of(name) | {kind: figures})


def write_docs() -> None:
    results = {name: record_of(name) for name in ROWS}
    results = {name: row for name, row in results.items() if "wikitext" in row}
    DOCS.with_suffix(".svg").write_text(gguf_report.plot(results))
    start, end = "<!-- contest -->\n", "\n<!-- end -->"
    before, rest = DOCS.read_text().split(start)
    table = gguf_report.table(results)
    DOCS.write_text(before + start + table + rest[rest.index(end) :])
    print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--again", action="store_true", help="replace the rows' results")
    parser.add_argument("--no-judging", action="store_true", help="only make the files")
    parser.add_argument("--confirm", action="store_true", help="add llama-perplexity's KL")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"no row is named {unknown[0]}")
    names = arguments.rows or ROWS
    for folder in (FOLDER, RECORDS):
        folder.mkdir(parents=True, exist_ok=True)
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
    try:
        for name in names:
            if arguments.again or not record_of(name):
                file_of(name, again=True)
            if arguments.confirm and "llama_perplexity" not in record_of(name):
                kl = judge_in_llama_cpp(file_of(name))
                save(name, record_of(name) | {"llama_perplexity": kl})
        if not arguments.no_judging:
            judge(names, "wikitext", workspace.wikitext("test"))
            judge(names, "code", python_code())
            write_docs()
    except (BenchmarkError, peers.PeerUnavailable) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
