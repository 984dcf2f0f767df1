"""Prints the size, perplexity and KL of SmolLM2 in every format, with no calibration data."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import workspace
from measure import BenchmarkError, run

import report

COMMANDS = [
    "quantize --bits 8",
    "quantize --bits 4",
    "quantize --bits 4 --method rtn",
    "quantize --bits 3",
    "quantize --bits 3 --method rtn",
    "quantize --format gptq --asym",
    "quantize --format compressed-tensors --bits 5",
    "quantize --scheme W8A8",
    "quantize --scheme FP8_DYNAMIC",
    "quantize --format fp8-perrow",
    "quantize --format groupwise-int --bits 6",
    "sparsify --pattern 2:8 --compress",
]


def bitpress(*words: str | Path) -> dict[str, Any]:
    printed = run([workspace.BITPRESS, *words, "--json", "--quiet"])
    result: dict[str, Any] = json.loads(printed[printed.index("{") :])  # after any warning
    return result


def megabytes(model: Path) -> str:
    return f"{bitpress('inspect', model)['tensor_bytes'] / 1e6:.0f}"


def measure_all(tokens: int) -> list[list[str]]:
    source, output = workspace.smollm2(), workspace.DATA / "loss"
    text = ("--text", str(workspace.wikitext("test")), "--max-tokens", str(tokens))
    rows = []
    for words in COMMANDS:
        print(words, file=sys.stderr)
        command, *flags = words.split()
        bitpress(command, source, "-o", output, "--overwrite", *flags)
        loss = bitpress("eval", output, "--against", source, *text)
        rows.append(
            [
                f"`{words}`",
                megabytes(output),
                f"{loss['perplexity']:.2f}",
                f"{loss['kl_mean']:.4f} ± {loss['kl_mean_error']:.4f}",
                f"{loss['top1_agreement']:.1%}",
            ]
        )
    first = [
        "The source, in bf16",
        megabytes(source),
        f"{loss['reference_perplexity']:.2f}",
        "",
        "",
    ]
    return [first, *rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=4096, help="of the text (default: 4096)")
    header = ["Made with", "MB", "Perplexity", "Mean KL", "Same top choice"]
    try:
        print(report.table(header, measure_all(parser.parse_args().tokens)))
    except BenchmarkError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
