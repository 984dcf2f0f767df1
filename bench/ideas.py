"""Tries an idea on the first blocks of SmolLM2-135M, and says how much chance alone would give.

    bench/ideas.py "--method best --without annealing" "--method best"
    bench/ideas.py "old/bitpress --method gptq" "--method gptq"

Each variant is some flags of `quantize`, which may follow the path of another build. All are run on
several draws of the calibration text, and held against the first on the same draw. No text of the
contest's judging is used.
"""

import argparse
import json
import math
import shlex
import shutil
import statistics
import sys
from pathlib import Path

import workspace
from contest import last_json
from contest_rows import CONTEXT, GROUP_SIZE
from measure import BenchmarkError, Command, run

import report

FOLDER = workspace.DATA / "ideas"
CALIBRATION_WINDOWS = 640  # the first of WikiText-2's validation split; the others judge


def texts() -> Path:
    def write(folder: Path) -> None:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(workspace.smollm2() / "tokenizer.json"))

        def lines(text: Path) -> list[str]:
            ids = tokenizer.encode(text.read_text(), add_special_tokens=False).ids
            starts = range(0, len(ids) - CONTEXT + 1, CONTEXT)
            return [json.dumps({"input_ids": ids[at : at + CONTEXT]}) + "\n" for at in starts]

        prose = lines(workspace.wikitext("valid"))
        (folder / "calibration.jsonl").write_text("".join(prose[:CALIBRATION_WINDOWS]))
        (folder / "prose.jsonl").write_text("".join(prose[CALIBRATION_WINDOWS::13]))
        (folder / "code.jsonl").write_text("".join(lines(Path(argparse.__file__))[8::2]))

    return workspace.made_once("ideas-texts", write)


def compress(variant: str, draw: int, output: Path, options: argparse.Namespace) -> None:
    windows = (texts() / "calibration.jsonl").read_text().splitlines(keepends=True)
    text = FOLDER / "draw.jsonl"
    text.write_text("".join(windows[draw * len(windows) // options.draws :][: options.samples]))
    flags = shlex.split(variant)
    program = workspace.BITPRESS if flags[0].startswith("-") else Path(flags.pop(0)).resolve()
    fitted = "|".join(map(str, range(options.blocks)))
    shared = f"--bits {options.bits} --group-size {GROUP_SIZE} --samples {options.samples}"
    shared += f" --context {CONTEXT} --seed {draw} --threads {options.threads} --quiet"
    command: Command = [program, "quantize", workspace.smollm2(), "-o", output, *shared.split()]
    run([*command, "--calibration", text, "--ignore", rf"re:.*layers\.(?!({fitted})\.).*", *flags])


def judge(outputs: list[Path], text: str, options: argparse.Namespace) -> list[float]:
    flags = f"--max-tokens {options.tokens} --context {CONTEXT} --threads {options.threads}"
    command: Command = [workspace.BITPRESS, "eval", *outputs, "--against", workspace.smollm2()]
    printed = run([*command, "--text", texts() / f"{text}.jsonl", *flags.split(), "-q", "--json"])
    return [result["kl_mean"] for result in last_json(printed)]


def comparison(ours: list[float], first: list[float]) -> str:
    """The mean ratio, and twice its standard error over the draws."""
    logs = [math.log(a / b) for a, b in zip(ours, first, strict=True)]
    chance = 2 * statistics.stdev(logs) / math.sqrt(len(logs))
    return f"{math.exp(statistics.mean(logs)):.3f} ± {chance:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("variants", nargs="+")
    counts = {"bits": 3, "blocks": 4, "samples": 32, "draws": 3, "tokens": 2048, "threads": 0}
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"({default})")
    options = parser.parse_args()
    if len(options.variants) < 2 or options.draws < 2:
        parser.error("give two variants or more, and two --draws or more")
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    runs = [(variant, draw) for variant in options.variants for draw in range(options.draws)]
    outputs = [FOLDER / str(index) for index in range(len(runs))]
    try:
        for (variant, draw), output in zip(runs, outputs, strict=True):
            compress(variant, draw, output, options)
        losses = [judge(outputs, text, options) for text in ("prose", "code")]
    except BenchmarkError as error:
        sys.exit(str(error))
    rows = []
    for index, variant in enumerate(options.variants):
        row = [f"`{variant}`"]
        for kl in losses:
            ours = kl[index * options.draws :][: options.draws]
            ratio = comparison(ours, kl[: options.draws]) if index > 0 else ""
            row += [f"{statistics.mean(ours):.4f}", ratio]
        rows.append(row)
    print(report.table(["Variant", "KL on prose", "Ratio", "KL on code", "Ratio"], rows))
    print("\nChance alone may give a ratio as far from 1 as the figure after it.")


if __name__ == "__main__":
    main()
