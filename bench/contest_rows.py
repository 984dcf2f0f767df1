"""The rows of the contest between calibrated methods, and the data that they share."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

import workspace
from measure import Command

SAMPLES, CONTEXT, GROUP_SIZE = 128, 256, 64
ITERS, BATCH = 200, 4


@dataclass(frozen=True)
class Row:
    name: str
    setting: str  # "4 bits", "2:8"
    method: str
    command: Callable[[Path], Command]  # writes the checkpoint there, on one thread
    is_peer: bool = False


def calibration() -> Path:
    def write(folder: Path) -> None:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(workspace.smollm2() / "tokenizer.json"))
        ids = tokenizer.encode(
            workspace.wikitext("valid").read_text(), add_special_tokens=False
        ).ids
        windows = [{"input_ids": ids[i * CONTEXT : (i + 1) * CONTEXT]} for i in range(SAMPLES)]
        (folder / "ids.jsonl").write_text("".join(json.dumps(line) + "\n" for line in windows))

    return workspace.made_once("contest-calibration", write) / "ids.jsonl"


def python_code() -> Path:
    """A text of another kind, from a package whose version is pinned."""
    return Path(str(metadata.distribution("numpy").locate_file("numpy/lib/_npyio_impl.py")))


def autoround(bits: int, flags: tuple[str, ...], output: Path) -> Command:
    return [
        *(sys.executable, Path(__file__).resolve().with_name("autoround_tune.py")),
        *(workspace.smollm2(), output, "--calibration", calibration()),
        *f"--bits {bits} --group-size {GROUP_SIZE} --iters {ITERS} --batch {BATCH}".split(),
        *flags,
    ]


def bitpress(words: str, given_text: bool, output: Path) -> Command:
    command, *flags = words.split()
    if given_text:
        flags += ["--calibration", str(calibration())]
    flags += ["--threads", "1", "--quiet"]
    cold = ("env", f"XDG_CACHE_HOME={output}.cache")  # so that writing its own text is timed
    return [*cold, workspace.BITPRESS, command, workspace.smollm2(), "-o", output, *flags]


def peer_row(bits: int, alg_ext: bool = False) -> Row:
    return Row(
        f"autoround-w{bits}" + "-alg-ext" * alg_ext,
        f"{bits} bits",
        "AutoRound" + ", `enable_alg_ext`" * alg_ext,
        partial(autoround, bits, ("--alg-ext",) * alg_ext),
        is_peer=True,
    )


def quantize_row(method: str, bits: int, own_text: bool = False) -> Row:
    words = f"quantize --method {method} --bits {bits} --group-size {GROUP_SIZE}"
    calibrated = method != "search"
    if calibrated:
        words += f" --samples {SAMPLES} --context {CONTEXT}"
    if own_text:
        words += " --calibration self"
    if method == "signround":
        words += f" --iters {ITERS} --batch {BATCH}"
    return Row(
        f"{method}-w{bits}" + "-own-text" * own_text,
        f"{bits} bits",
        f"`{method}`" + ", the model's own text" * own_text,
        partial(bitpress, words, calibrated and not own_text),
    )


def sparsify_row(method: str, pattern: str) -> Row:
    words = f"sparsify --method {method} --pattern {pattern} --skip-slide"
    calibrated = method != "magnitude"
    if calibrated:
        words += f" --samples {SAMPLES} --context {CONTEXT}"
    name = f"{method}-{pattern.replace(':', 'of')}"
    return Row(name, pattern, f"`{method}`", partial(bitpress, words, calibrated))


ROWS = {
    row.name: row
    for row in [
        *(peer_row(bits) for bits in (4, 3, 2)),
        peer_row(2, alg_ext=True),
        *(
            quantize_row(method, bits)
            for bits in (4, 3, 2)
            for method in ("search", "gptq", "signround", "best")
        ),
        quantize_row("gptq", 4, own_text=True),
        *(
            sparsify_row(method, pattern)
            for pattern in ("2:8", "2:4")
            for method in ("magnitude", "wanda", "sparsegpt", "best")
        ),
    ]
}
