"""Time, memory and loss on SmolLM2's three sizes, beside llm-compressor and an older bitpress.

Each row's result is kept under build/, so rows can be added or redone one at a time. Run it on an
idle machine: every tool gets all the cores, and the same calibration tokens.
"""

import argparse
import json
import resource
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import peers
import workspace
from contest_rows import python_code
from measure import BenchmarkError, Command, peak_mib, run, warm

import report

Record = dict[str, Any]

SAMPLES, CONTEXT = 8, 512
JUDGED_TOKENS = {"135M": 8192, "360M": 4096, "1.7B": 2048}
FOLDER = workspace.DATA / "real-sizes"


@dataclass(frozen=True)
class Setting:
    size: str
    output: Path
    baseline: Path | None

    @property
    def source(self) -> Path:
        return workspace.smollm2(self.size)


def calibration() -> Path:
    """The start of WikiText-2's validation split, as ids and as the same text."""

    def write(folder: Path) -> None:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(workspace.smollm2() / "tokenizer.json"))
        ids = tokenizer.encode(workspace.wikitext("valid").read_text()).ids
        windows = [{"input_ids": ids[i * CONTEXT : (i + 1) * CONTEXT]} for i in range(SAMPLES)]
        (folder / "ids.jsonl").write_text("".join(json.dumps(line) + "\n" for line in windows))
        (folder / "text.txt").write_text(tokenizer.decode(ids[: (SAMPLES + 1) * CONTEXT]))

    return workspace.made_once("real-sizes-calibration", write)


def timed(command: Command, reads: Path) -> Record:
    def processor_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    warm(reads)
    start, start_cpu = time.perf_counter(), processor_seconds()
    peak = peak_mib(command)
    seconds, cpu = time.perf_counter() - start, processor_seconds() - start_cpu
    return {"seconds": seconds, "cpu_seconds": cpu, "peak_mib": peak}


def as_json(*command: str | Path) -> Record:
    printed = run([*command, "--json", "--quiet"])
    result: Record = json.loads(printed[printed.index("{") :])  # after any warning
    return result


def bytes_but_embedding(setting: Setting) -> int:
    config = json.loads((setting.source / "config.json").read_text())
    embedding = 2 * config["vocab_size"] * config["hidden_size"]
    return int(as_json(workspace.BITPRESS, "inspect", setting.output)["tensor_bytes"] - embedding)


def ours(flags: str, setting: Setting, *, old: bool = False) -> Record:
    program = setting.baseline if old else workspace.BITPRESS
    if program is None:
        raise BenchmarkError("this row needs --baseline")
    data = f"--calibration {calibration() / 'ids.jsonl'} --samples {SAMPLES} --context {CONTEXT}"
    cold = ("env", f"XDG_CACHE_HOME={setting.output}.cache")
    command: Command = [*cold, program, "quantize", setting.source, "-o", setting.output]
    words = flags.replace("DATA", data).split()
    if "gptq" in words and not old:
        words += ["--without", "builtin-text"]  # the peers' tokens alone
    planned = as_json(*command, *words, "--dry-run") if "--avg-bits" not in words else {}
    record = timed([*command, *words, "--quiet"], setting.source)
    estimates = {key: value for key, value in planned.items() if key.startswith("estimated_")}
    return record | estimates | {"bytes": bytes_but_embedding(setting)}


def llm_compressor(setting: Setting) -> Record:
    script = Path(__file__).resolve().with_name("llmcompressor_gptq.py")
    command = [peers.llm_compressor_python(), script, setting.source, setting.output]
    flags = ("--calibration", calibration() / "ids.jsonl", "--group-size", "32")
    record = timed([*map(str, command), *map(str, flags)], setting.source)
    return record | {"bytes": bytes_but_embedding(setting)}


GPTQ = "--method gptq --group-size 32 DATA"
RECOMMENDED = "--format compressed-tensors --asym --avg-bits 4.82 --method gptq --samples 10"
ROWS: dict[str, Callable[[Setting], Record]] = {
    "baseline-search": partial(ours, "", old=True),
    "search": partial(ours, ""),
    "fast": partial(ours, "--method fast"),
    "baseline-gptq": partial(ours, GPTQ, old=True),
    "gptq": partial(ours, f"{GPTQ} --memory 2GiB"),
    "recommended": partial(ours, RECOMMENDED),
    "llm-compressor": llm_compressor,
}


def judge(setting: Setting, text: Path) -> Record:
    result = as_json(
        *(workspace.BITPRESS, "eval", setting.output, "--against", setting.source, "--text", text),
        *("--max-tokens", str(JUDGED_TOKENS[setting.size]), "--context", str(CONTEXT)),
    )
    return {key: result[key] for key in ("kl_mean", "kl_mean_after_first")}


def complete(name: str, setting: Setting, again: bool, with_judging: bool) -> Record:
    path = setting.output.with_name(setting.output.name + ".json")
    record: Record = json.loads(path.read_text()) if path.exists() and not again else {}
    if not record:
        print(f"making {setting.output.name}", file=sys.stderr)
        for leftover in (setting.output, Path(f"{setting.output}.cache")):
            shutil.rmtree(leftover, ignore_errors=True)
        record = ROWS[name](setting)
        path.write_text(json.dumps(record))
    for kind, text in {"wikitext": workspace.wikitext("test"), "code": python_code()}.items():
        if with_judging and kind not in record:
            record[kind] = judge(setting, text)
            path.write_text(json.dumps(record))
    return record


def cells(name: str, record: Record) -> list[str]:
    def beside(actual: float, key: str, unit: int = 1) -> str:
        return f"{actual:,.0f}" + (f" ({record[key] / unit:,.0f})" if key in record else "")

    losses = [record.get(kind) for kind in ("wikitext", "code")]
    return [
        name,
        f"{record['bytes'] / 1e6:,.0f}",
        beside(record["seconds"], "estimated_seconds"),
        f"{record['cpu_seconds']:,.0f}",
        beside(record["peak_mib"], "estimated_peak_bytes", 1 << 20),
        *(f"{kl['kl_mean']:.4f}, {kl['kl_mean_after_first']:.4f}" if kl else "" for kl in losses),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=JUDGED_TOKENS)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--baseline", type=Path, help="an older bitpress")
    parser.add_argument("--again", action="store_true", help="replace the rows' results")
    parser.add_argument("--no-judging", action="store_true", help="only make the checkpoints")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"no row is named {unknown[0]}")
    names = arguments.rows or [n for n in ROWS if arguments.baseline or "baseline" not in n]
    FOLDER.mkdir(parents=True, exist_ok=True)
    rows = []
    try:
        for name in names:
            output = FOLDER / f"{arguments.size}-{name}"
            setting = Setting(arguments.size, output, arguments.baseline)
            rows.append(
                cells(name, complete(name, setting, arguments.again, not arguments.no_judging))
            )
    except (BenchmarkError, peers.PeerUnavailable) as error:
        sys.exit(str(error))
    print(f"SmolLM2-{arguments.size}-Instruct on {report.machine()}. Estimates are in brackets.\n")
    header = ["Row", "MB but the embedding", "Seconds", "CPU seconds", "Peak MiB"]
    print(report.table([*header, "KL on WikiText-2, and after the first token", "On code"], rows))


if __name__ == "__main__":
    main()
