"""Size budgets against uniform widths and against AutoScheme. Prints the table of docs/budgets.md.

Every mix is rounded by the same method on the same text. A finished step is kept under build/.
"""

import argparse
import json
import sys
from pathlib import Path

import workspace
from contest_rows import CONTEXT, GROUP_SIZE, calibration
from measure import run

import report

SAMPLES, TOKENS = 32, 8192
WIDTHS = (2, 3, 4, 8)
TARGETS = (2.8, 3.8)
OPTIONS = ("--options", ",".join(f"W{bits}G{GROUP_SIZE}" for bits in WIDTHS))


def peer_recipes() -> Path:
    def write(folder: Path) -> None:
        script = Path(__file__).resolve().with_name("autoround_scheme.py")
        flags = ["--samples", SAMPLES, "--group-size", GROUP_SIZE, "--widths", *WIDTHS]
        flags += ["--avg-bits", *TARGETS, "--calibration", calibration()]
        run([sys.executable, script, workspace.smollm2(), folder, *map(str, flags)])

    return workspace.made_once("budget-autoscheme", write)


def measure(name: str, threads: int, *flags: object) -> dict[str, float]:
    def bitpress(*words: object) -> str:
        printed = run(
            [workspace.BITPRESS, *map(str, [*words, "--threads", threads, "--json", "-q"])]
        )
        return printed[printed.index("{\n") :]  # after any warning

    def write(folder: Path) -> None:
        source, model = workspace.smollm2(), folder / "model"
        data = ("--calibration", calibration(), "--samples", SAMPLES, "--context", CONTEXT)
        made = bitpress("quantize", source, "-o", model, "--method", "gptq", *data, *flags)
        text = ("--text", workspace.wikitext("test"), "--max-tokens", TOKENS)
        judged = bitpress("eval", model, "--against", source, *text)
        (folder / "result.json").write_text(json.dumps(json.loads(made) | json.loads(judged)))

    return dict(
        json.loads((workspace.made_once(f"budget-{name}", write) / "result.json").read_text())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=0)
    threads = parser.parse_args().threads
    rows = []

    def compare(
        name: str, label: str, flags: tuple[object, ...], our_flags: tuple[str, ...]
    ) -> None:
        theirs = measure(name, threads, *flags)
        ours = measure(f"{name}-ours", threads, "--avg-bits", theirs["bits_per_weight"], *our_flags)
        for who, result in ((label, theirs), ("bitpress", ours)):
            kl = f"{result['kl_mean']:.3f} ± {result['kl_mean_error']:.3f}"
            ratio = f"{result['kl_mean'] / theirs['kl_mean']:.2f}" * (result is ours)
            size = f"{result['tensor_bytes']:,}"
            rows.append([who, f"{result['bits_per_weight']:.3f}", size, kl, ratio])

    compare("uniform", "3 bits everywhere", ("--bits", 3, "--group-size", GROUP_SIZE), ())
    for target in TARGETS:
        recipe = peer_recipes() / f"{target}.json"
        compare(f"autoscheme-{target}", "AutoScheme", ("--recipe", recipe), OPTIONS)
    print(report.table(["Mix", "Bits per weight", "Tensor bytes", "KL", "Ratio"], rows))


if __name__ == "__main__":
    main()
