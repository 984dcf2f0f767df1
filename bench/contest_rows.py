"""The rows of the contest between calibrated methods, and the data that they share."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from pathlib import Path

import peers
import workspace
from measure import Command

SAMPLES, CONTEXT, GROUP_SIZE = 128, 256, 64
ITERS, BATCH = 200, 4
MAIN_SIZE = "135M"
W3_BITS_PER_WEIGHT = 3 + (16 + 3) / GROUP_SIZE  # a group also stores a scale and a zero point


def this_python() -> Path:
    return Path(sys.executable)


@dataclass(frozen=True)
class Peer:
    package: str
    python: Callable[[], Path] = this_python  # installs the package if need be
    loading_python: Callable[[], Path] = this_python  # where transformers can load its output


AUTOROUND = Peer("auto-round")
LLM_COMPRESSOR = Peer("llmcompressor", peers.llm_compressor_python)
GPTQMODEL = Peer("gptqmodel", peers.gptqmodel_python, peers.gptqmodel_python)


@dataclass(frozen=True)
class Row:
    name: str
    setting: str  # "4 bits", "2:8"
    method: str
    command: Callable[[Path, Path], Command]  # from the source to the output, on one thread
    peer: Peer | None = None
    size: str = MAIN_SIZE
    seed: int | None = None  # None for the tool's default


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


def runner(peer: Peer, script: str, flags: str, source: Path, output: Path) -> Command:
    words = f"--group-size {GROUP_SIZE} --batch {BATCH} {flags}".split()
    path = Path(__file__).resolve().with_name(script)
    return [peer.python(), path, source, output, "--calibration", calibration(), *words]


def bitpress(words: str, given_text: bool, source: Path, output: Path) -> Command:
    command, *flags = words.split()
    if given_text:
        flags += ["--calibration", str(calibration())]
    flags += ["--threads", "1", "--quiet"]
    cold = ("env", f"XDG_CACHE_HOME={output}.cache")  # so that writing its own text is timed
    return [*cold, workspace.BITPRESS, command, source, "-o", output, *flags]


def autoround_row(bits: int, alg_ext: bool = False) -> Row:
    flags = f"--bits {bits} --iters {ITERS}" + " --alg-ext" * alg_ext
    return Row(
        f"autoround-w{bits}" + "-alg-ext" * alg_ext,
        f"{bits} bits",
        "AutoRound" + ", `enable_alg_ext`" * alg_ext,
        partial(runner, AUTOROUND, "autoround_tune.py", flags),
        AUTOROUND,
    )


def llm_compressor_row(method: str, bits: int) -> Row:
    flags = f"--scheme W{bits}A16 --observer imatrix_mse"
    return Row(
        f"llmcompressor-{method}-w{bits}",
        f"{bits} bits",
        f"llm-compressor, {method.upper()}",
        partial(runner, LLM_COMPRESSOR, f"llmcompressor_{method}.py", flags),
        LLM_COMPRESSOR,
    )


def gptqmodel_row(bits: int) -> Row:
    command = partial(runner, GPTQMODEL, "gptqmodel_gptq.py", f"--bits {bits}")
    return Row(f"gptqmodel-w{bits}", f"{bits} bits", "GPTQModel", command, GPTQMODEL)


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


def mix_row() -> Row:
    """As large as the rows of 3 bits, with widths, groups and zero points to choose from."""
    kinds = [f"W{bits}G{group}" for bits in (2, 3, 4) for group in (64, 128, -1)]
    options = ",".join([*kinds, *(f"{kind}-asym" for kind in kinds)])
    words = f"quantize --method gptq --avg-bits {W3_BITS_PER_WEIGHT} --options {options}"
    words += f" --samples {SAMPLES} --context {CONTEXT}"
    return Row("mix-w3", "3 bits", "`gptq`, a mix of that size", partial(bitpress, words, True))


def sparsify_row(method: str, pattern: str) -> Row:
    words = f"sparsify --method {method} --pattern {pattern} --skip-slide"
    calibrated = method != "magnitude"
    if calibrated:
        words += f" --samples {SAMPLES} --context {CONTEXT}"
    name = f"{method}-{pattern.replace(':', 'of')}"
    return Row(name, pattern, f"`{method}`", partial(bitpress, words, calibrated))


def with_seed(row: Row, seed: int) -> Row:
    def command(source: Path, output: Path) -> Command:
        return [*row.command(source, output), "--seed", str(seed)]

    return replace(row, name=f"{row.name}-seed{seed}", command=command, seed=seed)


def with_size(row: Row, size: str) -> Row:
    """Every size of SmolLM2 has the same tokenizer, and so the same calibration windows."""
    return replace(row, name=f"{row.name}-{size.lower()}", size=size)


WIDTHS = (4, 3, 2)
ROWS = {
    row.name: row
    for row in [
        *(autoround_row(bits) for bits in WIDTHS),
        autoround_row(2, alg_ext=True),
        *(llm_compressor_row(method, bits) for method in ("gptq", "awq") for bits in WIDTHS),
        *(gptqmodel_row(bits) for bits in WIDTHS),
        *(
            quantize_row(method, bits)
            for bits in WIDTHS
            for method in ("search", "gptq", "signround", "best")
        ),
        quantize_row("gptq", 4, own_text=True),
        mix_row(),
        *(
            sparsify_row(method, pattern)
            for pattern in ("2:8", "2:4")
            for method in ("magnitude", "wanda", "sparsegpt", "best")
        ),
        *(
            with_seed(row, seed)
            for row in (autoround_row(3), quantize_row("signround", 3))
            for seed in (1, 2)
        ),
        *(with_size(row, "360M") for row in (autoround_row(3), quantize_row("best", 3))),
    ]
}
